"""A worker process: it listens, joins the controller, and is configured for one run after another.

Nothing here imports torch. A worker thus joins quickly, and imports torch only afterwards.
"""

import argparse
import asyncio
import gc
import logging
import os
import secrets
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from splitcore.errors import SplitbedError
from splitcore.runtime import host, malloc_tuning
from splitcore.runtime.interrupt import Interrupt, Interrupted
from splitcore.runtime.process import compute, preload
from splitcore.wire import auth, rpc, tls
from splitcore.wire.framing import FrameStream
from splitcore.wire.htb import HtbManager
from splitcore.wire.rpc import ConnectionLost, Peer, ProtocolError, Stream
from splitcore.wire.shaping import Paced, Shaper
from splitcore.wire.token import find_token
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.worker_pb2 import Configuration, Ready
lazy from splitcore.worker.node import Node

ORPHANED_S = 120
"""A worker keeps its run for this long after losing a controller that may only be suspended."""
_IDLE_S = 1
"""Memory goes back to the host this long after a run, unless another run has begun."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """A worker's command-line options. `option_parser` describes them."""

    controller: str
    listen: str = "127.0.0.1:0"
    advertise: str | None = None
    shaper: str = "paced"
    native: bool = False
    count: int = 1
    """How many workers this command hosts."""
    slot: int = 0
    """This worker's position among them, from 0."""


def option_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--controller", metavar="HOST:PORT", default="127.0.0.1:50051")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", default=Options.listen, help="default: any loopback port"
    )
    parser.add_argument(
        "--advertise", metavar="HOST:PORT", help="where others reach it, if that is elsewhere"
    )
    parser.add_argument(
        "--shaper",
        choices=("paced", "htb"),
        default=Options.shaper,
        help="htb takes over the network interface's queueing, so use it in a container only",
    )
    parser.add_argument(
        "--native", action="store_true", help="run at this machine's own speed, on its real link"
    )
    return parser


class WorkerService[NodeT: Node](ABC):
    """The base of `DeviceService` and `EdgeService`. It serves Worker and Weights over gRPC."""

    role: ClassVar[str]
    services: ClassVar[Sequence[ServiceDescriptor]]

    def __init__(self, options: Options) -> None:
        self._options = options
        self._htb = HtbManager(options.slot, options.count) if options.shaper == "htb" else None
        self._node: NodeT | None = None
        self._working_on: NodeT | None = None
        self._closing: asyncio.Task[None] | None = None
        self._dropped = Interrupt()
        self._reclaiming: asyncio.Task[None] | None = None
        self.token = ""

    @abstractmethod
    def build(self, configuration: Configuration) -> NodeT:
        """Make this worker's state for a run. Called on the compute thread."""

    @property
    def node(self) -> NodeT:
        if self._node is None:
            raise ConnectionLost(f"this {self.role} is in no run")
        return self._node

    async def shaper(self, host: str, port: int) -> Shaper:
        """Make the shaper for what this worker sends to that peer."""
        return await self._htb.shaper(host, port) if self._htb else Paced()

    async def serve(self) -> None:
        self.token = find_token()
        served = dict.fromkeys((rpc.WORKER, rpc.WEIGHTS, *self.services), self)
        server, port = await rpc.listen(
            self._options.listen, self.token, served, members_only=True, ready=self._ready
        )
        try:
            controller = Peer(self._options.controller, self.token)
            name, _ = rpc.split_address(self._options.listen)
            log.info("%s listening on %s:%d", self.role, name, port)
            own = f"{'' if name in ('0.0.0.0', '[::]') else name}:{port}"
            await self._stay_joined(controller, self._options.advertise or own)
        finally:
            await server.stop(None)

    async def configure(self, configuration: Configuration) -> Ready:
        await self._drop_run()
        if self._reclaiming is not None:
            self._reclaiming.cancel()
        try:
            self._node = await compute(self.build, configuration)
        except BaseException:
            self._reclaiming = asyncio.create_task(_reclaim_memory())
            raise
        return Ready(host_flops_per_s=self._node.host_speed.flops_per_s)

    async def load(self, stream: Stream) -> None:
        await self.node.load(FrameStream(stream))

    async def fetch(self, stream: Stream) -> None:
        link = FrameStream(stream)
        while True:
            request = await link.receive_header()
            await self.node.fetch(link, request)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[NodeT]:
        """The current run, which ends when the controller's stream of orders does."""
        if (node := self.node) is self._working_on:
            raise ProtocolError(f"this {self.role} already has a stream of orders")
        self._working_on, self._dropped = node, Interrupt()
        try:
            async with self._dropped.allowed():
                yield node
        except Interrupted:
            raise ConnectionLost(f"this {self.role} has dropped the run") from None
        finally:
            if self._working_on is node:
                self._working_on = None
            await self._release(node)

    async def _ready(self) -> None:
        """Wait for any step still running from the last run. A hung step would block the next
        run."""
        if self._node is not None or (self._closing is not None and not self._closing.done()):
            await compute(lambda: None)

    async def _drop_run(self, after_s: float = 0) -> None:
        """End the current run, whether or not its stream of orders has ended."""
        if after_s:
            await asyncio.sleep(after_s)
        self._dropped.fire()
        await self._release(self._node)

    async def _release(self, node: NodeT | None) -> None:
        """Finish closing a run even if gRPC cancels the caller, so that no shaper outlasts the
        run."""
        if node is not None and node is self._node:
            self._node, self._closing = None, asyncio.create_task(node.close())
            self._reclaiming = asyncio.create_task(_reclaim_memory())
        if self._closing is not None and not self._closing.done():
            await asyncio.shield(self._closing)

    async def _stay_joined(self, controller: Peer, address: str) -> None:
        member = Member(
            role=self.role,
            address=address,
            host=socket.gethostname(),
            pid=os.getpid(),
            machine=host.machine(),
            cores=host.cores(),
            native=self._options.native,
            instance=secrets.token_hex(8),
        )
        own_host, controller_host = (
            rpc.split_address(endpoint)[0] for endpoint in (address, controller.address)
        )
        if tls.is_loopback(own_host) and not tls.is_loopback(controller_host):
            log.warning("other machines cannot reach this %s; add --listen 0.0.0.0:0", self.role)
        testbed = None
        try:
            while True:
                orphaned = asyncio.create_task(self._drop_run(after_s=ORPHANED_S))
                previous, testbed = testbed, await _wait_for_controller(controller)
                orphaned.cancel()
                if testbed != previous and self._node is not None:  # another controller's run
                    await self._drop_run()
                auth.set_testbed_id(testbed)
                with suppress(ConnectionLost):
                    membership = controller.open(rpc.CONTROLLER, "Join", member)
                    while await membership.read():
                        log.info("joined the controller at %s", controller.address)
                        preload("splitcore.worker.node")
                await asyncio.sleep(0.5)
        except SplitbedError as refusal:
            raise SplitbedError(f"{controller.address}: {refusal}") from None


async def _reclaim_memory() -> None:
    """Return a run's memory to the host. Its objects form cycles, and allocators keep freed
    pages."""
    await compute(lambda: None)  # wait for the run's last step
    await asyncio.sleep(_IDLE_S)
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    malloc_tuning.return_freed_memory()


async def _wait_for_controller(controller: Peer) -> str:
    """Wait without limit, since a controller may start after its workers. Returns its testbed
    id."""
    logged_cause = None
    while True:
        try:
            return await controller.greet(within_s=5)
        except ConnectionLost as error:
            if (cause := str(error)) != logged_cause:
                log.info(
                    "waiting for a controller at %s%s", controller.address, cause and f": {cause}"
                )
            logged_cause = cause
