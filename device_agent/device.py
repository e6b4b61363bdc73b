"""A device in one run. It runs each phase's step list, and holds the result until the commit."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from device_agent.training import DeviceExecutor, Shard, own_blocks
from splitcore.data import labels, loader
from splitcore.errors import SplitbedError, one_line
from splitcore.learning.models import Task
from splitcore.learning.split_model import Weights
from splitcore.profiling.profiler import warm_up
from splitcore.runtime.interrupt import Interrupt, Interrupted
from splitcore.runtime.malloc_tuning import WorkingSet, return_freed_memory
from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream
from splitcore.wire.rpc import ConnectionLost, Peer
from splitcore.wire.shaping import Shaper
from splitcore.wire.v1.device_pb2 import DeviceOrders, DeviceReport
from splitcore.wire.v1.steps_pb2 import Endpoint
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.worker.node import Node
from splitcore.worker.runner import Runner

ShaperFactory = Callable[[str, int], Awaitable[Shaper]]
"""Makes the shaper for what this device sends to (host, port)."""


class EdgeConnection:
    """The connection to one edge. A missed deadline breaks only its stream, which is reopened."""

    def __init__(self, endpoint: Endpoint, token: str, make_shaper: ShaperFactory) -> None:
        self.incarnation = endpoint.incarnation
        self._peer = Peer(endpoint.address, token, watch=False)
        self._make_shaper = make_shaper
        self._shaper: Shaper | None = None
        self._link: FrameStream | None = None

    async def run(self, runner: Runner, orders: DeviceOrders) -> None:
        if self._shaper is None and orders.step_list.time_scale and not orders.step_list.native:
            self._shaper = await self._make_shaper(*rpc.split_address(self._peer.address))
        link = self._link or FrameStream(self._peer.open(rpc.EDGE_LINKS, "Device"))
        self._link = None
        try:
            await link.send(Header(phase=orders.step_list.phase, device=orders.step_list.device))
            await runner.run(link, self._shaper, orders.deadline_s)
            self._link = link
        finally:
            if self._link is None:
                link.stream.cancel()

    async def drain(self) -> None:
        """Lift the rate limit, so that an abandoned transfer does not slow the next round."""
        if self._shaper is not None:
            await self._shaper.set_rate(math.inf)

    async def close(self) -> None:
        await self._peer.close()
        if self._shaper is not None:
            await self._shaper.close()


class Device(Node):
    """A device's state for one run: its shard, its weights and its connections to edges."""

    def __init__(
        self, configuration: Configuration, token: str, make_shaper: ShaperFactory
    ) -> None:
        super().__init__(configuration)
        self._token, self._make_shaper = token, make_shaper
        self._working_set = WorkingSet(self.scenario.device_count)
        self._holds_unused_blocks = self.scheme.private_parts
        self._connections: dict[int, EdgeConnection] = {}
        self._uncommitted: dict[int, Weights] = {}
        """The last finished phase's weights, keyed by that phase."""

    def _prepare(self, configuration: Configuration) -> None:
        dataset = loader.load(self.scenario.data, configuration.job.data_fingerprint, self.files)
        dataset = labels.for_outputs(dataset, configuration.classes)
        if dataset.digest != configuration.data_digest:
            raise SplitbedError("its copy of the data differs from the controller's")
        self._shard = Shard(dataset.train, np.array(configuration.shard, dtype=np.int64))
        super()._prepare(configuration)

    def _warm_up(self, task: Task, batch_size: int) -> None:
        samples, rows = self._shard
        warm_up(self.split_model, self.split_model.batch(samples, np.resize(rows, batch_size))[0])

    async def work(self, orders: DeviceOrders, superseded: Interrupt) -> DeviceReport:
        """Run one phase. `superseded` fires when newer orders arrive, which cuts the phase
        short."""
        self._commit(orders.committed)
        if self._holds_unused_blocks and orders.step_list.round:
            self._keep_only(own_blocks(orders.step_list))
        # On the virtual clock, a device with large activations frees its memory between phases.
        self._working_set.prefault()
        report = await self._run_steps(orders, superseded)
        if not orders.step_list.time_scale:
            self._working_set.release()
        return report

    async def _run_steps(self, orders: DeviceOrders, superseded: Interrupt) -> DeviceReport:
        executor = DeviceExecutor(self, self._shard, orders.step_list)
        runner = Runner(self, "device", executor, orders.step_list)
        if (
            orders.edge in self._connections
            and self._connections[orders.edge].incarnation != orders.endpoint.incarnation
        ):
            await self._connections.pop(orders.edge).close()
        if orders.edge not in self._connections:
            self._connections[orders.edge] = EdgeConnection(
                orders.endpoint, self._token, self._make_shaper
            )
        connection = self._connections[orders.edge]
        report = DeviceReport(phase=orders.step_list.phase, outcome=DeviceReport.DONE)
        try:
            async with superseded.allowed():
                try:
                    await connection.run(runner, orders)
                except TimeoutError:
                    report.outcome = DeviceReport.LATE
                    await connection.drain()
        except ConnectionLost, Interrupted:
            report.outcome = DeviceReport.CUT_OFF
        except Exception as error:
            report.outcome, report.error = DeviceReport.FAILED, one_line(error)

        if report.outcome == DeviceReport.DONE:
            self._uncommitted = {report.phase: executor.result()}
        if runner.elapsed_s is not None:
            report.elapsed_s = runner.elapsed_s
        report.measurements.extend(runner.measurements)
        return report

    async def fetch(self, link: FrameStream, request: Header) -> None:
        self._commit(request.phase)
        await super().fetch(link, request)

    async def close(self) -> None:
        await super().close()
        for connection in self._connections.values():
            await connection.close()

    def _keep_only(self, blocks: set[int]) -> None:
        """Free the blocks that the first cuts put on the edge. A block gained later is sent
        here."""
        if blocks:
            self.weights, self._holds_unused_blocks = (
                self.split_model.select(self.weights, blocks),
                False,
            )
            return_freed_memory()
            self._working_set = WorkingSet(self.scenario.device_count)

    def _commit(self, committed_phase: int) -> None:
        """Keep the uncommitted weights if they are from this phase, and drop them otherwise.

        The commit is sent inside the controller's next request, which saves a message.
        """
        self.weights = self._uncommitted.get(committed_phase, self.weights)
        self._uncommitted = {}
