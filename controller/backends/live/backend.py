"""Running phases on real devices and edges, and committing them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from typing import Any

from controller.backends.base import Exchanged, Report, Scores
from controller.backends.live import messages
from controller.backends.live.clock import LiveClock
from controller.backends.live.reports import ReportCollector
from controller.backends.live.worker_table import WorkerTable
from controller.backends.live.workers import SavedWorker, Worker
from controller.evaluation.evaluator import Evaluator
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.errors import AllNodesLost
from splitcore.ids import NodeId
from splitcore.runtime.pauses import paused_s
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Exchange, Phase, Plan, clusters
from splitcore.schedule.timeline import PerStep
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Fault
from splitcore.wire.v1.device_pb2 import DeviceOrders
from splitcore.wire.v1.edge_pb2 import Aggregate, EdgeOrders, EdgeReport, Merge, Open
from splitcore.world.faults import FaultEvent
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions, World

PATIENCE_S = 60
"""A node that answers pings but not its orders is waited for this long, plus..."""
PATIENCE_FACTOR = 20
"""...this many times what the work should cost the host."""
GRACE_S = 0.5
"""For a device to say that it missed the deadline, on the realtime clock."""
_NEIGHBOUR_SHARE = 0.75
"""Of PATIENCE_S, for an edge to wait for a neighbour. It then has time left to answer without."""
_MOST_ATTEMPTS = 10
"""At a phase that pauses keep falling in. The last attempt stands, and its pause shows as lag."""
_ACTIVATION_BYTES = 64 * 2**20

Inject = Callable[[Fault], Awaitable[None]]
"""The client does it, since no service may touch another's process or container."""


class LiveBackend:
    def __init__(self, registry: NodeRegistry, worker_table: WorkerTable, inject: Inject) -> None:
        self._registry, self._worker_table, self._inject = registry, worker_table, inject
        self._devices, self._edges = worker_table.seats
        self.states = worker_table.states
        self._clock = LiveClock(registry, worker_table, self._rehearse)
        self._evaluation: Evaluator | None = None
        self._phase = 0
        self._plan: Plan = {}
        """Of the last phase."""

    @property
    def time_scale(self) -> float | None:
        return self._clock.time_scale

    async def fit(
        self, builder: ScheduleBuilder, world: World, arrived: Collection[NodeId] | None
    ) -> None:
        self._evaluation = None
        if arrived is None:
            await self._clock.warm_up(builder, world)
        self._clock.fit_time_scale(world)

    def present(self) -> ByRole[list[int]]:
        return ByRole(*([w.index for w in role if w.present] for role in self._worker_table.seats))

    def natives(self) -> Collection[int]:
        return self._clock.natives()

    def conditions(self, drawn: Conditions) -> Conditions:
        return self._clock.conditions(drawn)

    async def inject(self, faults: Sequence[FaultEvent]) -> None:
        for kind, node in faults:
            member = self._worker_table[node].member
            await self._inject(Fault(kind=kind, node=str(node), host=member.host, pid=member.pid))

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        for node in nodes:
            self._worker_table[node].lost = True

    async def anyone_coming(self, held: Collection[NodeId], within_s: float) -> bool:
        await asyncio.sleep(min(within_s, 0.1))
        return any(await self._worker_table.arrivals(held))

    async def new_workers(self, held: Collection[NodeId]) -> list[int]:
        return [int(each.role == "edge") for each in (await self._worker_table.arrivals(held))[1]]

    async def admit(
        self, registry: NodeRegistry, held: Collection[NodeId], called: Sequence[FaultEvent]
    ) -> set[NodeId]:
        self._worker_table.make_room(registry)
        await self.inject(called)
        return await self._worker_table.admit(registry, held, [node for _, node in called])

    async def save(self, registry: NodeRegistry, nodes: Sequence[NodeId]) -> list[NodeId]:
        return await self._worker_table.save(registry, nodes)

    async def load_saved(self, registry: NodeRegistry, node: NodeId, source: NodeId) -> None:
        await self._worker_table[node].reload(self._worker_table.weights(registry, source))

    async def perform(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        """A phase that was timed across a pause is done again. Nothing of it is committed yet."""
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
        link_dynamics = link_dynamics if self.time_scale else {}
        steps_by_device = messages.steps_by_device(
            self._phase,
            round_number,
            phase,
            rates,
            link_dynamics,
            self._registry.workload,
            self.time_scale,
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
        collection = ReportCollector(phase, self._devices, orders, self.time_scale)
        for edge in opens:
            if edge.lost:
                collection.give_up_on_edge(edge.index)
        patience_s = self._patience_s(phase, rates, link_dynamics, deadline_s)
        return await collection.gather(self._worker_table.inbox, self._at_once(), patience_s)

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
        extra_s = PATIENCE_FACTOR * link_s * (self.time_scale or 1)
        orders = {
            edge: Aggregate(
                participants=by_edge.get(edge.index, ()),
                time_scale=self.time_scale or 0,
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

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        try:
            return await self._evaluator().score(placed, stale)
        except AllNodesLost:
            return {}

    def models(self, placed: Plan, stale: Collection[int]) -> AsyncIterator[tuple[str, bytes]]:
        return self._evaluator().models(placed, stale)

    def saved_models(
        self, states: Mapping[str, bytes], placed: Plan, stale: Collection[int]
    ) -> AsyncIterator[tuple[str, bytes]]:
        model_and_data = self._registry.workload.model_and_data
        assert model_and_data is not None
        devices, edges = (
            [SavedWorker(w.node, states.get(w.id), model_and_data.split_model) for w in role]
            for role in self._worker_table.seats
        )
        return self._evaluation_of(devices, edges).models(placed, stale)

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
            | ({"native": True} if worker.member.native else {})
            for worker in self._worker_table
        ]

    def host_flops_per_s(self) -> float:
        return self._clock.host_flops_per_s()

    async def close(self) -> None:
        await self._worker_table.close()

    def _evaluator(self) -> Evaluator:
        if self._evaluation is None:
            self._evaluation = self._evaluation_of(*self._worker_table.seats)
        return self._evaluation

    def _evaluation_of(self, devices: Sequence[Worker], edges: Sequence[Worker]) -> Evaluator:
        return Evaluator(
            self._registry.scenario, self._registry.workload, devices, edges, self.states
        )

    async def _rehearse(self, phase: Phase, rates: PerStep) -> None:
        await self.perform(0, phase, rates, {}, math.inf)

    def _patience_s(
        self, phase: Phase, rates: PerStep, link_dynamics: LinkMap, deadline_s: float
    ) -> float:
        steps = [*step_list for step_list in phase.steps_by_device.values()]
        free_s = sum(step.work_or_bytes for step in steps if not step.charged) / 50e6
        if self.time_scale and deadline_s < math.inf:
            return (
                deadline_s * self.time_scale + free_s + GRACE_S + 0.02 * len(phase.steps_by_device)
            )
        computed = (step for step in steps if step.resource in ("device", "edge"))
        flops = sum(max(step.work_or_bytes, step.flops) for step in computed)
        wall_s = flops / self.host_flops_per_s() + free_s
        if self.time_scale:
            laid = timeline.schedule_steps(phase, timeline.modelled(phase, rates), 0, link_dynamics)
            wall_s += self.time_scale * max(laid.ends().values())
        return PATIENCE_S + PATIENCE_FACTOR * wall_s

    def _at_once(self) -> int:
        """Where nobody sleeps, large activations are in memory only for those who can progress."""
        outputs = sum(block.output_bytes for block in self._registry.workload.profile.blocks)
        fitting = _ACTIVATION_BYTES // (outputs * max(self._registry.workload.batch_sizes))
        cores = sum(
            {w.member.machine: w.member.cores for w in self._worker_table if w.incarnation}.values()
        )
        return len(self._devices) if self.time_scale else max(cores + 1, int(fitting))

    async def _ask(
        self, orders: Mapping[Worker, EdgeOrders], extra_s: float = 0.0
    ) -> dict[Worker, EdgeReport]:
        """An edge that does not answer is lost: nobody knows what state its model is in."""
        waiting, reports = set(orders), {}
        for worker, order in orders.items():
            worker.tell(order)
        async for worker, answer in self._worker_table.inbox.news(waiting, PATIENCE_S + extra_s):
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
        of_lost = (
            self._devices[d] for d, each in self._plan.items() if self._edges[each.edge].lost
        )
        waiting = {w for w in of_lost if w.silent_since is not None and not w.lost}
        for worker in waiting:
            worker.tell(DeviceOrders())
        async for worker, _ in self._worker_table.inbox.news(waiting, SILENCE_S):
            waiting.discard(worker)
