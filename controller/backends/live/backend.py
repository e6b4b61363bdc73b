"""Running phases on real devices and edges, and committing them."""

import math
from collections import defaultdict
from collections.abc import (
    Collection,
    Iterable,
    Mapping,
    Sequence,
)

from controller.backends.base import Exchanged, HostTiming, Report
from controller.backends.live import messages
from controller.backends.live.clock import LiveClock
from controller.backends.live.model_store import LiveModels
from controller.backends.live.node_pool import Inject, LiveNodes
from controller.backends.live.reports import ReportCollector
from controller.backends.live.worker_table import WorkerTable
from controller.backends.live.workers import Worker
from controller.membership.node_registry import NodeRegistry
from splitcore.runtime.pauses import paused_s
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Exchange, Phase, Plan, clusters
from splitcore.schedule.timeline import PerStep
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.device_pb2 import DeviceOrders
from splitcore.wire.v1.edge_pb2 import Aggregate, EdgeOrders, EdgeReport, Merge, Open
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions, World

PATIENCE_S = 60
"""A node that answers pings but not orders is given PATIENCE_S + PATIENCE_FACTOR * wall time."""
PATIENCE_FACTOR = 20
"""The multiple of the work's expected wall time in that limit."""
GRACE_S = 0.5
"""Wall seconds for a device to report that it missed the deadline, on the realtime clock."""
_NEIGHBOUR_SHARE = 0.75
"""The part of PATIENCE_S that an edge waits for a neighbour, which leaves it time to answer."""
_MOST_ATTEMPTS = 10
"""The limit on repeating a phase that the host paused in. The last attempt's pause shows as lag."""
_ACTIVATION_BYTES = 64 * 2**20
"""On the virtual clock, the memory for activations that limits how many devices work at once."""


class LiveBackend:
    """A `Backend` that sends orders to gRPC workers, and collects their measurements."""

    def __init__(self, registry: NodeRegistry, worker_table: WorkerTable, inject: Inject) -> None:
        self._registry, self._worker_table = registry, worker_table
        self._devices, self._edges = worker_table.slots
        self.nodes = LiveNodes(registry, worker_table, inject)
        self.store = LiveModels(registry, worker_table)
        self._clock = LiveClock(registry, worker_table, self._run_warm_up)
        self._phase = 0
        """The serial number of the last phase."""
        self._plan: Plan = {}
        """The plan of the last phase."""

    def host_timing(self) -> HostTiming:
        return HostTiming(self._clock.time_scale, self._clock.host_flops_per_s())

    async def calibrate(self, builder: ScheduleBuilder, world: World, *, warm_up: bool) -> None:
        self.store.forget_evaluator()
        if warm_up:
            await self._clock.warm_up(builder, world)
        self._clock.fit_time_scale(world)

    def conditions(self, drawn: Conditions) -> Conditions:
        return self._clock.conditions(drawn)

    async def run_phase(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        """Run the phase, and repeat it if the host paused meanwhile. Nothing is committed yet."""
        for _ in range(_MOST_ATTEMPTS):
            paused_before_s = paused_s()
            reports = await self._attempt(round_number, phase, rates, link_dynamics, deadline_s)
            if paused_s() == paused_before_s or not self._clock.counts_pauses():
                break
        self._clock.observe(phase, reports)
        return reports

    async def _attempt(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        self._phase, self._plan = self._phase + 1, phase.plan
        link_dynamics = link_dynamics if self._clock.time_scale else {}
        steps_by_device = messages.steps_by_device(
            self._phase,
            round_number,
            phase,
            rates,
            link_dynamics,
            self._registry.workload,
            self._clock.time_scale,
        )
        opens: defaultdict[Worker, Open] = defaultdict(Open)
        for device, step_list in steps_by_device.items():
            step_list.native = self._devices[device].member.native
            opens[self._edges[phase.plan[device].edge]].step_lists.append(step_list)
        await self._ask({e: EdgeOrders(phase=self._phase, open=o) for e, o in opens.items()})

        orders = {
            device: DeviceOrders(
                step_list=step_list,
                edge=phase.plan[device].edge,
                endpoint=self._edges[phase.plan[device].edge].place,
                deadline_s=deadline_s,
                committed=self._devices[device].committed,
            )
            for device, step_list in steps_by_device.items()
        }
        collector = ReportCollector(phase, self._devices, orders, self._clock.time_scale)
        for edge in opens:
            if edge.lost:
                collector.give_up_on_edge(edge.index)
        patience_s = self._patience_s(phase, rates, link_dynamics, deadline_s)
        return await collector.gather(
            self._worker_table.inbox, self._max_concurrent_devices(), patience_s
        )

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        self.commit(participants)
        await self._ask(
            {
                self._edges[edge]: EdgeOrders(
                    phase=self._phase,
                    merge=Merge(participants=ids, resident_samples=resident[edge]),
                )
                for edge, ids in clusters(participants).items()
            }
        )

    async def aggregate(
        self, participants: Plan, exchanges: Sequence[Exchange], catching_up: Collection[int]
    ) -> list[Exchanged]:
        by_edge, edges = clusters(participants), self._registry.scenario.edges
        link_s = max((size for *_, size in exchanges), default=0) * 8 / edges.link + edges.delay
        extra_s = PATIENCE_FACTOR * link_s * (self._clock.time_scale or 1)
        orders = {
            edge: Aggregate(
                participants=by_edge.get(edge.index, ()),
                time_scale=self._clock.time_scale or 0,
                catching_up=edge.index in catching_up,
                patience_s=_NEIGHBOUR_SHARE * PATIENCE_S + extra_s,
            )
            for edge in self._edges
        }
        for source, target, _ in exchanges:
            if self._edges[source].present:
                orders[self._edges[target]].sources[source].CopyFrom(self._edges[source].place)
        paused_before_s = paused_s()
        reports = await self._ask(
            {e: EdgeOrders(phase=self._phase, aggregate=order) for e, order in orders.items()},
            extra_s,
        )
        # An exchange is a commit and cannot be repeated, so after a pause it takes its stated time.
        paused = paused_s() != paused_before_s
        return [
            Exchanged(
                source,
                edge.index,
                measured.due_s if paused else measured.duration_s,
                messages.detail(measured),
            )
            for edge in self._edges
            if edge in reports
            for source, measured in sorted(reports[edge].exchanges.items())
        ]

    def commit(self, devices: Iterable[int]) -> None:
        for device in devices:
            self._devices[device].committed = self._phase

    async def _run_warm_up(self, phase: Phase, rates: PerStep) -> None:
        await self.run_phase(0, phase, rates, {}, math.inf)

    def _patience_s(
        self, phase: Phase, rates: PerStep, link_dynamics: LinkMap, deadline_s: float
    ) -> float:
        """Wall seconds to wait for the devices' reports before they count as lost."""
        steps = [*step_list for step_list in phase.steps_by_device.values()]
        uncharged_s = sum(step.work_or_bytes for step in steps if not step.charged) / 50e6
        if self._clock.time_scale and deadline_s < math.inf:
            return (
                deadline_s * self._clock.time_scale
                + uncharged_s
                + GRACE_S
                + 0.02 * len(phase.steps_by_device)
            )
        computed = (step for step in steps if step.resource in ("device", "edge"))
        flops = sum(max(step.work_or_bytes, step.flops) for step in computed)
        wall_s = flops / self._clock.host_flops_per_s() + uncharged_s
        if self._clock.time_scale:
            step_times = timeline.schedule_steps(
                phase, timeline.modelled(phase, rates), 0, link_dynamics
            )
            wall_s += self._clock.time_scale * max(step_times.ends().values())
        return PATIENCE_S + PATIENCE_FACTOR * wall_s

    def _max_concurrent_devices(self) -> int:
        """All on the realtime clock. Otherwise as many as fit in memory, and at least cores + 1."""
        outputs = sum(block.output_bytes for block in self._registry.workload.profile.blocks)
        fitting = _ACTIVATION_BYTES // (outputs * max(self._registry.workload.batch_sizes))
        cores = sum(
            {w.member.machine: w.member.cores for w in self._worker_table if w.incarnation}.values()
        )
        return len(self._devices) if self._clock.time_scale else max(cores + 1, int(fitting))

    async def _ask(
        self, orders: Mapping[Worker, EdgeOrders], extra_s: float = 0.0
    ) -> dict[Worker, EdgeReport]:
        """Send edges their orders, and wait for their reports.

        An edge that does not answer is marked lost, because the state of its model is unknown.
        """
        waiting, reports = set(orders), {}
        for worker, order in orders.items():
            worker.send(order)
        async for worker, answer in self._worker_table.inbox.receive(waiting, PATIENCE_S + extra_s):
            if worker in waiting:
                waiting.remove(worker)
                if answer is not None:
                    reports[worker] = answer
        for worker in waiting:
            worker.lost = True
        if len(reports) < len(orders):
            await self._recall_stranded_devices()
        return reports

    async def _recall_stranded_devices(self) -> None:
        """A device that still waits for a lost edge is told to stop, and keeps its state."""
        stranded = (
            self._devices[d] for d, each in self._plan.items() if self._edges[each.edge].lost
        )
        waiting = {w for w in stranded if w.silent_since is not None and not w.lost}
        for worker in waiting:
            worker.send(DeviceOrders())
        async for worker, _ in self._worker_table.inbox.receive(waiting, SILENCE_S):
            waiting.discard(worker)
