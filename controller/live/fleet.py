"""Running phases on real devices and edges, and committing them."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from controller.fleet import Exchanged, Report, Scores
from controller.live import calibration, messages
from controller.live.calibration import HostSpeeds
from controller.live.collecting import Collection
from controller.live.evaluation import Evaluation
from controller.live.workers import Inbox, Worker
from controller.workload import Workload
from splitcore import timeline
from splitcore.arrays import ByRole
from splitcore.courses import Courses
from splitcore.errors import SplitbedError
from splitcore.interrupt import all_or_none
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES
from splitcore.script import Script
from splitcore.steps import Exchange, Phase, Plan
from splitcore.timeline import PerStep
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.device_pb2 import DeviceOrders
from splitcore.wire.v1.edge_pb2 import Aggregate, EdgeOrders, EdgeReport, Merge, Open
from splitcore.wire.v1.steps_pb2 import Timing
from splitcore.wire.v1.worker_pb2 import Job
from splitcore.world import World

PATIENCE_S = 60
"""A node that answers pings but not its orders is waited for this long, plus..."""
PATIENCE_FACTOR = 20
"""...this many times what the work should cost the host."""
GRACE_S = 0.5
"""For a device to say that it missed the deadline, on the realtime clock."""
_REHEARSAL_S = 2.0
_ACTIVATION_BYTES = 64 * 2**20


class LiveFleet:
    def __init__(
        self, scenario: Scenario, workload: Workload, members: ByRole[list[Member]], token: str
    ) -> None:
        self.time_scale: float | None = None
        self._scenario, self._workload = scenario, workload
        self._inbox = Inbox()
        processors = (
            [group.processor for group in scenario.device_groups()],
            [scenario.edges.processor] * scenario.edges.count,
        )
        self._devices, self._edges = (
            [Worker(m, i, each[i], token, self._inbox) for i, m in enumerate(role)]
            for role, each in zip(members, processors, strict=True)
        )
        self._workers = self._edges + self._devices
        self._hosts = HostSpeeds(workload.profile)
        self._evaluation = Evaluation(scenario, workload, self._devices, self._edges)
        self._phase = 0

    async def start(self, job: Job, script: Script, world: World) -> None:
        material = self._workload.material
        assert material is not None
        addresses = [edge.member.address for edge in self._edges]
        keeps_weights = SCHEMES[self._scenario.scheme].private_parts
        traces = list(world.traces.values()) if self._scenario.clock == "realtime" else []
        # A worker holds a whole model while it warms up, so no more do than can make progress.
        turns = {w.member.machine: asyncio.Semaphore(w.member.cores + 1) for w in self._workers}

        async def configure(worker: Worker) -> None:
            async with turns[worker.member.machine]:
                await worker.configure(
                    messages.configuration(job, self._workload, worker, addresses, traces),
                    material.network.initial if keeps_weights or worker in self._edges else {},
                )

        await all_or_none(map(configure, self._workers))
        await self._calibrate(script, world)

    async def present(self) -> ByRole[list[int]]:
        if not any(device.present for device in self._devices):
            silent = {device for device in self._devices if not device.lost}
            async for worker, report in self._inbox.news(silent, SILENCE_S):
                silent -= silent if report is not None and worker in silent else {worker}
        present = ByRole(
            *([w.index for w in ws if w.present] for ws in (self._devices, self._edges))
        )
        for role, nodes in zip(("device", "edge"), present, strict=True):
            if not nodes:
                raise SplitbedError(f"every {role} is lost")
        return present

    async def perform(
        self, round_number: int, phase: Phase, paces: PerStep, courses: Courses, deadline_s: float
    ) -> Mapping[int, Report]:
        self._phase += 1
        timings = {m: self._timing(m) for m in {w.hardware for w in self._workers}}
        courses = courses if self.time_scale else {}
        chains = messages.chains(self._phase, round_number, phase, paces, courses, self._workload)
        opens: defaultdict[Worker, Open] = defaultdict(Open)
        for device, chain in chains.items():
            opens[self._edges[phase.plan[device].edge]].chains.append(chain)
        for edge, order in opens.items():
            order.timing.CopyFrom(timings[edge.hardware])
        await self._ask({e: EdgeOrders(phase=self._phase, open=o) for e, o in opens.items()})

        orders = {
            device: DeviceOrders(
                chain=chain,
                edge=phase.plan[device].edge,
                timing=timings[self._devices[device].hardware],
                deadline_s=deadline_s,
                committed=self._devices[device].committed,
            )
            for device, chain in chains.items()
        }
        collection = Collection(phase, self._devices, orders, self.time_scale)
        for edge in opens:
            if edge.lost:
                collection.give_up_on_edge(edge.index)
        patience_s = self._patience_s(phase, paces, courses, deadline_s)
        reports = await collection.gather(self._inbox, self._at_once(), patience_s)
        self._observe_hosts(phase, reports)
        return reports

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        await self._ask(
            {
                self._edges[edge]: EdgeOrders(
                    phase=self._phase, merge=Merge(participants=ids, resident_mass=resident[edge])
                )
                for edge, ids in self._commit(participants).items()
            }
        )

    async def aggregate(self, participants: Plan, exchanges: Sequence[Exchange]) -> list[Exchanged]:
        clusters = self._commit(participants)
        orders = {
            edge: Aggregate(participants=clusters[edge.index], time_scale=self.time_scale or 0)
            for edge in self._edges
        }
        for source, target, _ in exchanges:
            if self._edges[source].present:
                orders[self._edges[target]].sources.append(source)
        link_s = max((size for *_, size in exchanges), default=0) * 8 / self._scenario.edges.link
        reports = await self._ask(
            {e: EdgeOrders(phase=self._phase, aggregate=order) for e, order in orders.items()},
            extra_s=PATIENCE_FACTOR
            * (link_s + self._scenario.edges.delay)
            * (self.time_scale or 1),
        )
        return [
            Exchanged(source, edge.index, measured.duration_s, messages.detail(measured))
            for edge in self._edges
            if edge in reports
            for source, measured in sorted(reports[edge].exchanges.items())
        ]

    async def score(self, placed: Plan) -> Scores:
        return await self._evaluation.score(placed)

    def models(self, placed: Plan) -> AsyncIterator[tuple[str, bytes]]:
        return self._evaluation.models(placed)

    def nodes(self) -> list[dict[str, Any]]:
        return [
            {
                "id": worker.id,
                "role": worker.member.role,
                "host": worker.member.host,
                "pid": worker.member.pid,
                "address": worker.member.address,
                "status": "ok" if worker.present else "lost",
            }
            for worker in self._workers
        ]

    def host_flops_per_s(self) -> float:
        return min(map(self._hosts.flops_per_s, {w.hardware for w in self._workers}))

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self._workers))

    async def _calibrate(self, script: Script, world: World) -> None:
        """Rehearse rounds that are never committed. They open the links, and time the hosts."""
        phase = calibration.rehearsal(script, len(self._devices), len(self._edges))
        paces = timeline.paces(phase, world.conditions(1))
        round_s = max(timeline.forecast(phase, world.conditions(1), 0, {}).values())

        async def rehearse() -> None:
            until = time.monotonic() + _REHEARSAL_S
            for _ in range(calibration.WINDOW):
                await self.perform(0, phase, paces, {}, math.inf)
                if time.monotonic() > until:
                    break

        began = time.monotonic()
        await self.perform(0, phase, paces, {}, math.inf)
        if time.monotonic() - began > _REHEARSAL_S:
            # The rest only times the hosts, and one device of each kind on each edge does that.
            kinds = {(w.hardware, phase.plan[w.index].edge): w.index for w in self._devices}
            phase = script.training({d: phase.plan[d] for d in sorted(kinds.values())}, {})
        self._hosts = HostSpeeds(script.profile)
        await rehearse()
        if self._scenario.clock == "realtime":
            # A core that has just slept is slower, so rehearse with sleeps too, though short ones.
            self.time_scale = _REHEARSAL_S / calibration.WINDOW / 2 / round_s
            await rehearse()
            cores = min(worker.member.cores for worker in self._workers)
            speed = self.host_flops_per_s()
            self.time_scale = calibration.time_scale(self._scenario, world, speed, cores, round_s)

    def _timing(self, machine: str) -> Timing:
        return Timing(
            host_flops_per_s=self._hosts.flops_per_s(machine), time_scale=self.time_scale or 0
        )

    def _observe_hosts(self, phase: Phase, reports: Mapping[int, Report]) -> None:
        computed = []
        for device, report in reports.items():
            nodes = {"device": self._devices[device], "edge": self._edges[phase.plan[device].edge]}
            for index, detail in report.details.items():
                step = phase.chains[device][index]
                if not step.leg and (node := nodes.get(step.resource)):
                    whole = step.units == self._workload.batch_sizes[device]
                    computed.append((node.hardware, step, whole, detail.cpu_s))
        self._hosts.observe(computed)

    def _patience_s(
        self, phase: Phase, paces: PerStep, courses: Courses, deadline_s: float
    ) -> float:
        steps = [step for chain in phase.chains.values() for step in chain]
        free_s = sum(step.amount for step in steps if not step.charged) / 50e6
        if self.time_scale and deadline_s < math.inf:
            return deadline_s * self.time_scale + free_s + GRACE_S + 0.02 * len(phase.chains)
        flops = sum(step.amount for step in steps if step.resource in ("device", "edge"))
        wall_s = flops / self.host_flops_per_s() + free_s
        if self.time_scale:
            laid = timeline.lay(phase, timeline.modelled(phase, paces), 0, courses)
            wall_s += self.time_scale * max(laid.ends().values())
        return PATIENCE_S + PATIENCE_FACTOR * wall_s

    def _at_once(self) -> int:
        """Where nobody sleeps, large activations are in memory only for those who can progress."""
        outputs = sum(block.output_bytes for block in self._workload.profile.blocks)
        fitting = _ACTIVATION_BYTES // (outputs * max(self._workload.batch_sizes))
        cores = sum({w.member.machine: w.member.cores for w in self._workers}.values())
        return len(self._devices) if self.time_scale else max(cores + 1, int(fitting))

    async def _ask(
        self, orders: Mapping[Worker, EdgeOrders], extra_s: float = 0.0
    ) -> dict[Worker, EdgeReport]:
        """An edge that does not answer is lost: nobody knows what state its model is in."""
        waiting, reports = set(orders), {}
        for worker, order in orders.items():
            worker.tell(order)
        async for worker, answer in self._inbox.news(waiting, PATIENCE_S + extra_s):
            if worker in waiting:
                waiting.remove(worker)
                if answer is not None:
                    reports[worker] = answer
        for worker in waiting:
            worker.lost = True
        return reports

    def _commit(self, participants: Plan) -> defaultdict[int, list[int]]:
        """Mark who took part in this phase, and return them by edge."""
        clusters = defaultdict(list)
        for device, assignment in participants.items():
            self._devices[device].committed = self._phase
            clusters[assignment.edge].append(device)
        return clusters
