"""The simulated clock's backend: no tensors, and every step takes its modelled time."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any

from controller.backends.base import Detail, Exchanged, HostTiming, Report, Scores
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.ids import NodeId, Role
from splitcore.schedule.builder import ScheduleBuilder, exchange_s
from splitcore.schedule.steps import Exchange, Phase, Plan
from splitcore.schedule.timeline import PerStep, downstream_devices, modelled
from splitcore.world.faults import FaultEvent
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions, World


class SimulatedBackend:
    """A `Backend` that computes durations from the profile and trains nothing."""

    def __init__(self, registry: NodeRegistry) -> None:
        self._registry = registry
        self.nodes, self.store = _SimulatedNodes(registry), _NoModels()

    def host_timing(self) -> HostTiming:
        return HostTiming()

    async def calibrate(self, builder: ScheduleBuilder, world: World, *, warm_up: bool) -> None:
        pass

    def conditions(self, drawn: Conditions) -> Conditions:
        return drawn

    async def run_phase(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        reports = {d: Report("ok", seconds) for d, seconds in modelled(phase, rates).items()}
        if any(self.nodes.lost):
            devices, edges = self.nodes.lost
            affected = {d for d in reports if d in devices or phase.plan[d].edge in edges}
            reports |= dict.fromkeys(downstream_devices(phase, affected), Report("lost", ()))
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
            if target not in self.nodes.lost.edges
        ]

    def commit(self, devices: Iterable[int]) -> None:
        pass


class _SimulatedNodes:
    """A `NodePool` in which only the scenario's faults remove and add nodes."""

    def __init__(self, registry: NodeRegistry) -> None:
        self._registry = registry
        self.lost: ByRole[set[int]] = ByRole(set(), set())

    def describe(self) -> list[dict[str, Any]]:
        return []

    def present(self) -> ByRole[list[int]]:
        roles = zip(self._registry.counts, self.lost, strict=True)
        return ByRole(*([n for n in range(count) if n not in gone] for count, gone in roles))

    def native_devices(self) -> Collection[int]:
        return ()

    async def inject(self, faults: Sequence[FaultEvent]) -> None:
        self.dismiss([node for _, node in faults])

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        for role, number in nodes:
            self.lost[role].add(number)

    async def wait_for_arrival(self, absent: Collection[NodeId], within_s: float) -> bool:
        return False

    async def new_workers(self, absent: Collection[NodeId]) -> list[Role]:
        return []

    async def admit(self, absent: Collection[NodeId], called: Sequence[FaultEvent]) -> set[NodeId]:
        for _, (role, number) in called:
            self.lost[role].discard(number)
        return {node for _, node in called}


class _NoModels:
    """A `ModelStore` for a run without weights."""

    def __init__(self) -> None:
        self.states: dict[str, bytes] = {}

    async def save(self, nodes: Sequence[NodeId]) -> list[NodeId]:
        return list(nodes)

    async def load_saved(self, node: NodeId, source: NodeId) -> None:
        pass

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        return {}

    async def models(
        self, placed: Plan, stale: Collection[int], states: Mapping[str, bytes] | None = None
    ) -> AsyncIterator[tuple[str, bytes]]:
        none: list[tuple[str, bytes]] = []
        for model in none:
            yield model
