"""The live backend's calibration: host speeds, real link rates and the time scale."""

import math
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping

from controller.backends.base import Report
from controller.backends.live import time_scale
from controller.backends.live.real_devices import RealLinks
from controller.backends.live.time_scale import TimeScales
from controller.backends.live.worker_table import WorkerTable
from controller.membership.node_registry import NodeRegistry
from splitcore.errors import SplitbedError
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Phase
from splitcore.schedule.timeline import PerStep
from splitcore.world.world import Conditions, World

_SHAPED_WARM_UP_S = 0.2

RunWarmUp = Callable[[Phase, PerStep], Awaitable[object]]


class LiveClock:
    """Tracks what the workers measure of their hosts, and chooses the time scale from that."""

    def __init__(
        self, registry: NodeRegistry, worker_table: WorkerTable, run_warm_up: RunWarmUp
    ) -> None:
        self.time_scale: float | None = None
        """Wall seconds per emulated second. None on the virtual clock."""
        self._registry, self._worker_table, self._run_warm_up = registry, worker_table, run_warm_up
        self._links, self._time_scales = RealLinks(), TimeScales()

    def host_flops_per_s(self) -> float:
        """The speed of the slowest host that emulates. A host's is the median over its workers."""
        by_machine = defaultdict(list)
        for worker in self._worker_table:
            if worker.incarnation and not worker.member.native:
                by_machine[worker.member.machine].append(worker.host_flops_per_s)
        return min(map(statistics.median, by_machine.values()), default=math.inf)

    def counts_pauses(self) -> bool:
        """Whether a pause would lengthen a measured step. A thread's CPU clock stops in one."""
        scenario = self._registry.scenario
        processors = {scenario.edges.processor, *(each.processor for each in scenario.devices)}
        return bool(self.time_scale or self._worker_table.native_devices() or processors != {"cpu"})

    def conditions(self, drawn: Conditions) -> Conditions:
        speeds = {
            d: self._worker_table.slots.devices[d].host_flops_per_s
            for d in self._worker_table.native_devices()
        }
        return self._links.conditions(drawn, speeds) if speeds else drawn

    def observe(self, phase: Phase, reports: Mapping[int, Report]) -> None:
        devices, edges = self._worker_table.slots
        for device, report in reports.items():
            nodes = {"device": devices[device], "edge": edges[phase.plan[device].edge]}
            for index, detail in report.details.items():
                if node := nodes.get(phase.steps_by_device[device][index].resource):
                    node.host_flops_per_s = detail.host_flops_per_s
            if devices[device].member.native:
                self._links.observe(device, phase, report)

    async def warm_up(self, builder: ScheduleBuilder, world: World) -> None:
        """Run a round that is never committed. It opens the links, and pays first-use costs."""
        devices, edges = ([w.index for w in role if w.present] for role in self._worker_table.slots)
        if devices and edges:
            phase = time_scale.warm_up_phase(builder, devices, edges)
            rates = timeline.step_rates(phase, world.conditions(1))
            self._time_scales = TimeScales.of(phase, rates)
            await self._run_warm_up(phase, rates)
            if self._registry.scenario.clock == "realtime":  # again, to set up the links' shapers
                self.time_scale = _SHAPED_WARM_UP_S / self._time_scales.round_s
                await self._run_warm_up(phase, rates)

    def fit_time_scale(self, world: World) -> None:
        """Choose the realtime clock's time scale: at the start, and whenever nodes have arrived."""
        scenario = self._registry.scenario
        if scenario.clock != "realtime":
            return
        if not self._worker_table.native_devices():
            cores = min(
                (worker.member.cores for worker in self._worker_table if worker.incarnation),
                default=1,
            )
            speed = self.host_flops_per_s()
            self.time_scale = time_scale.time_scale(
                scenario, world, speed, cores, self._time_scales
            )
        elif scenario.emulation.time_scale in ("auto", 1):
            self.time_scale = 1.0
        else:
            raise SplitbedError("emulation.time_scale: with a native device it can only be 1")
