"""The controller's line to each worker in a run, and the inbox where their answers arrive."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from splitcore.errors import SplitbedError
from splitcore.learning.network import Weights
from splitcore.schemes import Blocks
from splitcore.wire import rpc
from splitcore.wire.link import Link
from splitcore.wire.rpc import Broken, Peer, Stream
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration

CONFIGURE_S = 900
FETCH_S = 300


class Inbox:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[Worker, Any]] = asyncio.Queue()

    def put(self, worker: "Worker", report: Any) -> None:
        self._queue.put_nowait((worker, report))

    async def news(self, waiting: "set[Worker]", within_s: float) -> AsyncIterator[Any]:
        """(worker, report), or (worker, None) for one that is lost, while any is waited for.

        The caller takes workers out of `waiting`. Those still in it at the end ran out of time.
        """
        until = asyncio.get_running_loop().time() + within_s
        while waiting:
            if not self._queue.empty():
                yield self._queue.get_nowait()
                continue
            try:
                async with asyncio.timeout_at(until):
                    item = await self._queue.get()
            except TimeoutError:
                return
            yield item


class Worker:
    def __init__(
        self, member: Member, index: int, processor: str, token: str, inbox: Inbox
    ) -> None:
        self.member, self.index, self.processor = member, index, processor
        self.hardware = f"{member.machine} {processor}"
        """Equal for workers that compute equally fast."""
        self.id = f"{member.role}-{index}"
        self.lost = False
        self.silent = False
        """It owes an answer that is overdue, and gets no orders until it speaks."""
        self.committed = 0
        """The last phase that it took part in."""
        self._peer, self._inbox = Peer(member.address, token), inbox
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._fetching: Link | None = None
        self._talking: list[asyncio.Task[None]] = []

    @property
    def present(self) -> bool:
        return not (self.lost or self.silent)

    async def configure(self, configuration: Configuration, weights: Weights) -> None:
        try:
            async with asyncio.timeout(CONFIGURE_S):
                await self._peer.call(rpc.WORKER, "Configure", configuration)
                service = rpc.DEVICE_AGENT if self.member.role == "device" else rpc.EDGE_SERVER
                work = self._peer.open(service, "Work")
                self._talking = [
                    asyncio.create_task(way(work)) for way in (self._speak, self._listen)
                ]
                link = Link(self._peer.open(rpc.WEIGHTS, "Load"))
                await send_tensors(link, weights)
                await link.receive_header()
        except (Broken, TimeoutError):
            raise SplitbedError(f"{self.id} went silent while it was being configured") from None
        except SplitbedError as error:
            raise SplitbedError(f"{self.id}: {error}") from None

    def tell(self, orders: Any) -> None:
        """The answer, or the news that there will be none, comes to the inbox."""
        if self.lost:
            self._inbox.put(self, None)
        else:
            self._outbox.put_nowait(orders)

    async def fetch(self, blocks: Blocks) -> Weights | None:
        """Its committed weights, unless it is lost."""
        if not self.present:
            return None
        self._fetching = link = self._fetching or Link(self._peer.open(rpc.WEIGHTS, "Fetch"))
        try:
            async with asyncio.timeout(FETCH_S):
                await link.send(Header(phase=self.committed, blocks=blocks))
                return (await receive_tensors(link, await link.receive_header()))[0]
        except (Broken, TimeoutError):
            self.lost = True
            return None

    async def close(self) -> None:
        for task in self._talking:
            task.cancel()
        await self._peer.close()

    async def _speak(self, orders: Stream) -> None:
        """A task of its own, because gRPC ends a whole stream when one write is cancelled."""
        with suppress(Broken, SplitbedError):
            while True:
                await orders.write(await self._outbox.get())

    async def _listen(self, reports: Stream) -> None:
        with suppress(Broken, SplitbedError):
            while True:
                report = await reports.read()
                self.silent = False
                self._inbox.put(self, report)
        self.lost = True
        self._inbox.put(self, None)
