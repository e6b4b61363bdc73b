"""One device in one run: it follows orders, and holds their result until the round is committed."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from device_agent.training import Shard, Training, own_blocks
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

ShaperSource = Callable[[str, int], Awaitable[Shaper]]


class EdgeConnection:
    """The connection to one edge. It outlives its streams, which a missed deadline breaks."""

    def __init__(self, place: Endpoint, token: str, shapers: ShaperSource) -> None:
        self.incarnation = place.incarnation
        self._peer = Peer(place.address, token, watch=False)
        self._shapers = shapers
        self._shaper: Shaper | None = None
        self._link: FrameStream | None = None

    async def run(self, runner: Runner, orders: DeviceOrders) -> None:
        if self._shaper is None and orders.step_list.time_scale and not orders.step_list.native:
            self._shaper = await self._shapers(*rpc.split_address(self._peer.address))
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
        """Let abandoned bytes out at full speed, so that they do not slow the next round."""
        if self._shaper is not None:
            await self._shaper.set_rate(math.inf)

    async def close(self) -> None:
        await self._peer.close()
        if self._shaper is not None:
            await self._shaper.close()


class Device(Node):
    def __init__(self, configuration: Configuration, token: str, shapers: ShaperSource) -> None:
        super().__init__(configuration)
        self._token, self._shapers = token, shapers
        self._working_set = WorkingSet(self.scenario.device_count)
        self._unplaced = self.scheme.private_parts
        self._uplinks: dict[int, EdgeConnection] = {}
        self._held_by_phase: dict[int, Weights] = {}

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
        self._commit(orders.committed)
        if self._unplaced and orders.step_list.round:
            self._keep_only(own_blocks(orders.step_list))
        # Where nobody sleeps, devices with large activations take turns at the host's memory.
        self._working_set.prefault()
        report = await self._work(orders, superseded)
        if not orders.step_list.time_scale:
            self._working_set.release()
        return report

    async def _work(self, orders: DeviceOrders, superseded: Interrupt) -> DeviceReport:
        training = Training(self, self._shard, orders.step_list)
        runner = Runner(self, "device", training, orders.step_list)
        if (
            orders.edge in self._uplinks
            and self._uplinks[orders.edge].incarnation != orders.place.incarnation
        ):
            await self._uplinks.pop(orders.edge).close()
        if orders.edge not in self._uplinks:
            self._uplinks[orders.edge] = EdgeConnection(orders.place, self._token, self._shapers)
        uplink = self._uplinks[orders.edge]
        report = DeviceReport(phase=orders.step_list.phase, outcome=DeviceReport.DONE)
        try:
            async with superseded.allowed():
                try:
                    await uplink.run(runner, orders)
                except TimeoutError:
                    report.outcome = DeviceReport.LATE
                    await uplink.drain()
        except ConnectionLost, Interrupted:
            report.outcome = DeviceReport.CUT_OFF
        except Exception as error:
            report.outcome, report.error = DeviceReport.FAILED, one_line(error)

        if report.outcome == DeviceReport.DONE:
            self._held_by_phase = {report.phase: training.result()}
        if runner.elapsed_s is not None:
            report.elapsed_s = runner.elapsed_s
        report.measurements.extend(runner.measurements)
        return report

    async def fetch(self, link: FrameStream, request: Header) -> None:
        self._commit(request.phase)
        await super().fetch(link, request)

    async def close(self) -> None:
        await super().close()
        for uplink in self._uplinks.values():
            await uplink.close()

    def _keep_only(self, blocks: set[int]) -> None:
        """Its first cuts leave it no use for the body. Any block that it gains is sent to it."""
        if blocks:
            self.weights, self._unplaced = self.split_model.select(self.weights, blocks), False
            return_freed_memory()
            self._working_set = WorkingSet(self.scenario.device_count)

    def _commit(self, last_taken_part_in: int) -> None:
        """The commit costs no message: the controller's next one says whether we were in it."""
        self.weights = self._held_by_phase.get(last_taken_part_in, self.weights)
        self._held_by_phase = {}
