"""Keeping a live fleet's time true: its hosts' speeds, its real links and its time scale."""

import math
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping

from controller.cast import Cast
from controller.fleet import Report
from controller.live import calibration
from controller.live.calibration import Spans
from controller.live.natives import RealLinks
from controller.live.roster import Roster
from splitcore import timeline
from splitcore.errors import SplitbedError
from splitcore.script import Script
from splitcore.steps import Phase
from splitcore.timeline import PerStep
from splitcore.world import Conditions, World

_SHAPED_WARM_UP_S = 0.2

Rehearse = Callable[[Phase, PerStep], Awaitable[object]]


class Timekeeper:
    def __init__(self, cast: Cast, roster: Roster, rehearse: Rehearse) -> None:
        self.time_scale: float | None = None
        self._cast, self._roster, self._rehearse = cast, roster, rehearse
        self._links, self._spans = RealLinks(), Spans()

    def host_flops_per_s(self) -> float:
        """Of the slowest host that emulates, as the median over its workers."""
        by_machine = defaultdict(list)
        for worker in self._roster:
            if worker.life and not worker.member.native:
                by_machine[worker.member.machine].append(worker.host_flops_per_s)
        return min(map(statistics.median, by_machine.values()), default=math.inf)

    def natives(self) -> list[int]:
        return [worker.index for worker in self._roster.seats.devices if worker.member.native]

    def counts_pauses(self) -> bool:
        """Whether a pause would lengthen a measured step. A thread's CPU clock stops in one."""
        scenario = self._cast.scenario
        processors = {scenario.edges.processor, *(each.processor for each in scenario.devices)}
        return bool(self.time_scale or self.natives() or processors != {"cpu"})

    def conditions(self, drawn: Conditions) -> Conditions:
        speeds = {d: self._roster.seats.devices[d].host_flops_per_s for d in self.natives()}
        return self._links.conditions(drawn, speeds) if speeds else drawn

    def observe(self, phase: Phase, reports: Mapping[int, Report]) -> None:
        devices, edges = self._roster.seats
        for device, report in reports.items():
            nodes = {"device": devices[device], "edge": edges[phase.plan[device].edge]}
            for index, detail in report.details.items():
                if node := nodes.get(phase.chains[device][index].resource):
                    node.host_flops_per_s = detail.host_flops_per_s
            if devices[device].member.native:
                self._links.observe(device, phase, report)

    async def warm_up(self, script: Script, world: World) -> None:
        """Play a round that is never committed. It opens the links, and pays first-use costs."""
        devices, edges = ([w.index for w in role if w.present] for role in self._roster.seats)
        if devices and edges:
            phase = calibration.rehearsal(script, devices, edges)
            paces = timeline.paces(phase, world.conditions(1))
            self._spans = Spans.of(phase, paces)
            await self._rehearse(phase, paces)
            if self._cast.scenario.clock == "realtime":  # again, to set up the links' shapers
                self.time_scale = _SHAPED_WARM_UP_S / self._spans.round_s
                await self._rehearse(phase, paces)

    def fit_time_scale(self, world: World) -> None:
        """At the start, and whenever nodes have come."""
        scenario = self._cast.scenario
        if scenario.clock != "realtime":
            return
        if not self.natives():
            cores = min((worker.member.cores for worker in self._roster if worker.life), default=1)
            speed = self.host_flops_per_s()
            self.time_scale = calibration.time_scale(scenario, world, speed, cores, self._spans)
        elif scenario.emulation.time_scale in ("auto", 1):
            self.time_scale = 1.0
        else:
            raise SplitbedError("emulation.time_scale: with a native device it can only be 1")
