"""The simulated clock's fleet: no tensors, and every step as long as the profile says."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any

from controller.backends.base import Detail, Exchanged, Report, Scores
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.ids import NodeId
from splitcore.schedule.builder import ScheduleBuilder, exchange_s
from splitcore.schedule.steps import Exchange, Phase, Plan
from splitcore.schedule.timeline import PerStep, downstream_devices, modelled
from splitcore.world.faults import FaultEvent
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions, World


class SimulatedBackend:
    time_scale: float | None = None

    def __init__(self, registry: NodeRegistry) -> None:
        self._registry = registry
        self._gone: ByRole[set[int]] = ByRole(set(), set())
        self.states: dict[str, bytes] = {}

    async def fit(
        self, builder: ScheduleBuilder, world: World, arrived: Collection[NodeId] | None
    ) -> None:
        pass

    def present(self) -> ByRole[list[int]]:
        roles = zip(self._registry.counts, self._gone, strict=True)
        return ByRole(*([n for n in range(count) if n not in gone] for count, gone in roles))

    def natives(self) -> Collection[int]:
        return ()

    def conditions(self, drawn: Conditions) -> Conditions:
        return drawn

    async def inject(self, faults: Sequence[FaultEvent]) -> None:
        self.dismiss([node for _, node in faults])

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        for role, number in nodes:
            self._gone[role].add(number)

    async def anyone_coming(self, held: Collection[NodeId], within_s: float) -> bool:
        return False

    async def new_workers(self, held: Collection[NodeId]) -> list[int]:
        return []

    async def admit(
        self, registry: NodeRegistry, held: Collection[NodeId], called: Sequence[FaultEvent]
    ) -> set[NodeId]:
        for _, (role, number) in called:
            self._gone[role].discard(number)
        return {node for _, node in called}

    async def save(self, registry: NodeRegistry, nodes: Sequence[NodeId]) -> list[NodeId]:
        return list(nodes)

    async def load_saved(self, registry: NodeRegistry, node: NodeId, source: NodeId) -> None:
        pass

    async def perform(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        reports = {d: Report("ok", seconds) for d, seconds in modelled(phase, rates).items()}
        if any(self._gone):
            devices, edges = self._gone
            struck = {d for d in reports if d in devices or phase.plan[d].edge in edges}
            reports |= dict.fromkeys(downstream_devices(phase, struck), Report("lost", ()))
        return reports

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        pass

    async def aggregate(
        self, participants: Plan, exchanges: Sequence[Exchange], catching_up: Collection[int]
    ) -> list[Exchanged]:
        due = {
            size: Detail(exchange_s(self._registry.scenario, size), 0.0, size, "")
            for size in {size for _, _, size in exchanges}
        }
        return [
            Exchanged(source, target, due[size].due_s, due[size])
            for source, target, size in exchanges
            if target not in self._gone.edges
        ]

    def commit(self, devices: Iterable[int]) -> None:
        pass

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        return {}

    async def models(
        self, placed: Plan, stale: Collection[int]
    ) -> AsyncIterator[tuple[str, bytes]]:
        none: list[tuple[str, bytes]] = []
        for model in none:
            yield model

    def saved_models(
        self, states: Mapping[str, bytes], placed: Plan, stale: Collection[int]
    ) -> AsyncIterator[tuple[str, bytes]]:
        return self.models(placed, stale)

    def nodes(self) -> list[dict[str, Any]]:
        return []

    def host_flops_per_s(self) -> float | None:
        return None

    async def close(self) -> None:
        pass
