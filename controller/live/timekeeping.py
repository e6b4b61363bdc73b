"""Keeping a live fleet's time true: its hosts' speeds, its real links and its time scale."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from controller.cast import Cast
from controller.fleet import Report
from controller.live import calibration
from controller.live.calibration import HostSpeeds, Spans
from controller.live.natives import RealLinks
from controller.live.roster import Roster
from controller.live.workers import Worker
from splitcore import timeline
from splitcore.errors import SplitbedError
from splitcore.script import Script
from splitcore.steps import Phase
from splitcore.timeline import PerStep
from splitcore.wire.v1.steps_pb2 import Timing
from splitcore.world import Conditions, World

_REHEARSAL_S = 2.0

Rehearse = Callable[[Phase, PerStep], Awaitable[object]]


class Timekeeper:
    def __init__(self, cast: Cast, roster: Roster, rehearse: Rehearse) -> None:
        self.time_scale: float | None = None
        self._cast, self._roster, self._rehearse = cast, roster, rehearse
        self._realtime = cast.scenario.clock == "realtime"
        self._hosts, self._links, self._spans = self._unknown_hosts(), RealLinks(), Spans()

    def timing(self, worker: Worker) -> Timing:
        speed = self._hosts.flops_per_s(worker.hardware)
        return Timing(host_flops_per_s=speed, time_scale=self.time_scale or 0)

    def host_flops_per_s(self) -> float:
        """Of the slowest host that emulates."""
        kinds = {w.hardware for w in self._roster if w.life and not w.member.native}
        return min(map(self._hosts.flops_per_s, kinds or {""}))

    def natives(self) -> list[int]:
        return [worker.index for worker in self._roster.seats.devices if worker.member.native]

    def conditions(self, drawn: Conditions) -> Conditions:
        devices = self._roster.seats.devices
        speeds = {d: self._hosts.flops_per_s(devices[d].hardware) for d in self.natives()}
        return self._links.conditions(drawn, speeds) if speeds else drawn

    def observe(self, phase: Phase, reports: Mapping[int, Report]) -> Mapping[int, Report]:
        """Where nobody has slept, they come back timed by the hosts' speeds in this very phase."""
        computed, batches = [], self._cast.workload.batch_sizes
        for device, report in reports.items():
            nodes = self._nodes(device, phase)
            for index, detail in report.details.items():
                step = phase.chains[device][index]
                if not step.leg and (node := nodes.get(step.resource)):
                    whole = step.units == batches[device]
                    computed.append((node.hardware, step, whole, detail.cpu_s))
            if nodes["device"].member.native:
                self._links.observe(device, phase, report)
        assumed = {kind: self._hosts.flops_per_s(kind) for kind in {each[0] for each in computed}}
        self._hosts.observe(computed)
        if self._realtime or self._cast.scenario.emulation.compute != "measured":
            return reports
        drift = {kind: self._hosts.flops_per_s(kind) / speed for kind, speed in assumed.items()}
        return {d: self._retimed(d, phase, report, drift) for d, report in reports.items()}

    async def calibrate(self, script: Script, world: World) -> None:
        """Rehearse rounds that are never committed. They open the links, and time the hosts."""
        devices, edges = ([w.index for w in role if w.present] for role in self._roster.seats)
        if not (devices and edges):
            return
        phase = calibration.rehearsal(script, devices, edges)
        paces = timeline.paces(phase, world.conditions(1))
        self._spans = Spans.of(phase, paces)
        began = time.monotonic()
        await self._rehearse(phase, paces)
        if not self._realtime:
            return
        if time.monotonic() - began > _REHEARSAL_S:
            # The rest only times the hosts, and one device of each kind on each edge does that.
            seats = self._roster.seats.devices
            kinds = {(seats[d].hardware, a.edge): d for d, a in phase.plan.items()}
            phase = script.training({d: phase.plan[d] for d in sorted(kinds.values())}, {})
        # A core that has just slept is slower, so these have short sleeps in them.
        self._hosts = self._unknown_hosts()
        self.time_scale = _REHEARSAL_S / calibration.WINDOW / 2 / self._spans.round_s
        await self._repeat(phase, paces)

    async def welcome(self, script: Script, world: World, arrived: Sequence[Worker]) -> None:
        """Time the devices that have come on new hardware, and fit the time scale to all."""
        if not self._realtime:
            return
        new = [w.index for w in arrived if not (w.node.role or self._hosts.knows(w.hardware))]
        if new and (edges := [w.index for w in self._roster.seats.edges if w.present]):
            phase = calibration.rehearsal(script, new, edges)
            scale, self.time_scale = self.time_scale, None
            await self._repeat(phase, timeline.paces(phase, world.conditions(1)))
            self.time_scale = scale
        scenario = script.scenario
        if not self.natives():
            cores = min((worker.member.cores for worker in self._roster if worker.life), default=1)
            speed = self.host_flops_per_s()
            self.time_scale = calibration.time_scale(scenario, world, speed, cores, self._spans)
        elif scenario.emulation.time_scale in ("auto", 1):
            self.time_scale = 1.0
        else:
            raise SplitbedError("emulation.time_scale: with a native device it can only be 1")

    async def _repeat(self, phase: Phase, paces: PerStep) -> None:
        until = time.monotonic() + _REHEARSAL_S
        for _ in range(calibration.WINDOW):
            await self._rehearse(phase, paces)
            if time.monotonic() > until:
                break

    def _unknown_hosts(self) -> HostSpeeds:
        return HostSpeeds(self._cast.workload.profile, calibration.WINDOW if self._realtime else 1)

    def _nodes(self, device: int, phase: Phase) -> dict[str, Worker]:
        devices, edges = self._roster.seats
        return {"device": devices[device], "edge": edges[phase.plan[device].edge]}

    def _retimed(
        self, device: int, phase: Phase, report: Report, drift: Mapping[str, float]
    ) -> Report:
        nodes = self._nodes(device, phase).items()
        factors = {r: drift.get(node.hardware, 1) for r, node in nodes if not node.member.native}
        timed = zip(phase.chains[device], report.durations, strict=False)
        return report._replace(durations=[s * factors.get(step.resource, 1) for step, s in timed])
