"""The controller's connection to each worker in a run, and the inbox where reports arrive."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import safetensors.torch

from splitcore.errors import SplitbedError
from splitcore.ids import NodeId, Role
from splitcore.learning.split_model import SplitModel, Weights, without_optimizer_state
from splitcore.schedule.schemes import Blocks
from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream
from splitcore.wire.rpc import ConnectionLost, Peer, Stream
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.steps_pb2 import Endpoint
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration

CONFIGURE_S = 900
FETCH_S = 300


class Inbox:
    """One queue for the reports of all workers."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[Worker, Any]] = asyncio.Queue()

    def put(self, worker: Worker, report: Any) -> None:
        self._queue.put_nowait((worker, report))

    async def receive(self, waiting: set[Worker], within_s: float) -> AsyncIterator[Any]:
        """Yield (worker, report), or (worker, None) for a lost worker, until `waiting` is empty.

        The caller removes workers from `waiting`. Any that remain at the end ran out of time.
        """
        until = asyncio.get_running_loop().time() + within_s
        while waiting:
            if not self._queue.empty():
                item = self._queue.get_nowait()
            else:
                try:
                    async with asyncio.timeout_at(until):
                        item = await self._queue.get()
                except TimeoutError:
                    return
            if item[0] in waiting or not item[0].dismissed:
                yield item


class Worker:
    """The connection to one incarnation of a node. An empty slot holds a `Worker` marked lost."""

    def __init__(self, member: Member, node: NodeId, inbox: Inbox, incarnation: int = 0) -> None:
        self.member, self.node, self.incarnation = member, node, incarnation
        self.index, self.id = node.number, str(node)
        self.host_flops_per_s = math.inf
        """Its host's speed on the reference workload, as it last reported it."""
        self.lost, self.dismissed = True, False
        self.silent_since: float | None = None
        """When the worker's report became overdue, or None. It gets no orders until it answers."""
        self.committed = 0
        """The serial number of the last phase whose results the worker keeps."""
        self._inbox = inbox
        self._peer: Peer | None = None
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._fetching: FrameStream | None = None
        self._stream_tasks: list[asyncio.Task[None]] = []

    @property
    def present(self) -> bool:
        return not self.lost and self.silent_since is None

    @property
    def place(self) -> Endpoint:
        return Endpoint(address=self.member.address, incarnation=self.incarnation)

    async def configure(self, token: str, configuration: Configuration, weights: Weights) -> None:
        self._peer = peer = Peer(self.member.address, token)
        try:
            async with asyncio.timeout(CONFIGURE_S):
                ready = await peer.call(rpc.WORKER, "Configure", configuration)
                self.host_flops_per_s = ready.host_flops_per_s
                service = rpc.EDGE_SERVER if self.node.role is Role.EDGE else rpc.DEVICE_AGENT
                work = peer.open(service, "Work")
                self.lost = False
                self._stream_tasks = [
                    asyncio.create_task(way(work))
                    for way in (self._send_orders, self._receive_reports)
                ]
                await _load(peer, weights)
        except (ConnectionLost, TimeoutError) as error:
            why = f": {error}" if str(error) else ""
            raise SplitbedError(
                f"{self.id} went silent while it was being configured{why}"
            ) from None
        except SplitbedError as error:
            raise SplitbedError(f"{self.id}: {error}") from None

    async def reload(self, weights: Weights) -> None:
        """Replace the worker's whole state. If that fails, the worker is marked lost."""
        if self._peer is None:
            return
        try:
            async with asyncio.timeout(FETCH_S):
                await _load(self._peer, weights)
        except ConnectionLost, SplitbedError, TimeoutError:
            self.lost = True

    def send(self, orders: Any) -> None:
        """Queue the orders. The inbox gets the report, or None if the worker is lost."""
        if self.lost:
            self._inbox.put(self, None)
        else:
            self._outbox.put_nowait(orders)

    async def fetch(self, blocks: Blocks | None) -> Weights | None:
        """The committed weights of `blocks`, or with None the whole state. Returns None if lost."""
        if not (self.present and self._peer):
            return None
        self._fetching = link = self._fetching or FrameStream(self._peer.open(rpc.WEIGHTS, "Fetch"))
        try:
            async with asyncio.timeout(FETCH_S):
                await link.send(Header(phase=self.committed, blocks=blocks, whole=blocks is None))
                return (await receive_tensors(link, await link.receive_header()))[0]
        except ConnectionLost, SplitbedError, TimeoutError:
            self.lost = True
            return None

    async def close(self) -> None:
        """Close the connection, which makes the worker free all that it holds for the run."""
        self.lost = self.dismissed = True
        while self._stream_tasks:
            self._stream_tasks.pop().cancel()
        peer, self._peer, self._fetching = self._peer, None, None
        if peer is not None:
            await peer.close()

    async def _send_orders(self, orders: Stream) -> None:
        """Runs as its own task, because gRPC ends a whole stream when one write is cancelled."""
        with suppress(ConnectionLost, SplitbedError):
            while True:
                await orders.write(await self._outbox.get())

    async def _receive_reports(self, reports: Stream) -> None:
        with suppress(ConnectionLost, SplitbedError):
            while True:
                report = await reports.read()
                self.silent_since = None
                self._inbox.put(self, report)
        self.lost = True
        self._inbox.put(self, None)


async def _load(peer: Peer, weights: Weights) -> None:
    link = FrameStream(peer.open(rpc.WEIGHTS, "Load"))
    await send_tensors(link, weights)
    await link.receive_header()


class SavedWorker(Worker):
    """Answers `fetch` from a node's checkpointed state, if it has one."""

    def __init__(self, node: NodeId, state: bytes | None, split_model: SplitModel) -> None:
        super().__init__(Member(), node, Inbox())
        self._state, self._split_model = state, split_model

    async def fetch(self, blocks: Blocks | None) -> Weights | None:
        if self._state is None:
            return None
        weights = safetensors.torch.load(self._state)
        return (
            weights
            if blocks is None
            else without_optimizer_state(self._split_model.select(weights, blocks))
        )
