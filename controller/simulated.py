"""The simulated clock's fleet: no tensors, and every step as long as the profile says."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any

from controller.cast import Cast
from controller.fleet import Detail, Exchanged, Report, Scores
from splitcore.arrays import ByRole
from splitcore.courses import Courses
from splitcore.faults import Happening, NodeId
from splitcore.script import Script, exchange_s
from splitcore.steps import Exchange, Phase, Plan
from splitcore.timeline import PerStep, dependants, modelled
from splitcore.world import Conditions, World


class SimulatedFleet:
    time_scale: float | None = None

    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._gone: ByRole[set[int]] = ByRole(set(), set())
        self.states: dict[str, bytes] = {}

    async def fit(self, script: Script, world: World, arrived: Collection[NodeId] | None) -> None:
        pass

    def present(self) -> ByRole[list[int]]:
        roles = zip(self._cast.counts, self._gone, strict=True)
        return ByRole(*([n for n in range(count) if n not in gone] for count, gone in roles))

    def natives(self) -> Collection[int]:
        return ()

    def conditions(self, drawn: Conditions) -> Conditions:
        return drawn

    async def inflict(self, faults: Sequence[Happening]) -> None:
        self.dismiss([node for _, node in faults])

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        for role, number in nodes:
            self._gone[role].add(number)

    async def anyone_coming(self, held: Collection[NodeId], within_s: float) -> bool:
        return False

    async def strangers(self, held: Collection[NodeId]) -> list[int]:
        return []

    async def admit(
        self, cast: Cast, held: Collection[NodeId], called: Sequence[Happening]
    ) -> set[NodeId]:
        for _, (role, number) in called:
            self._gone[role].discard(number)
        return {node for _, node in called}

    async def save(self, cast: Cast, nodes: Sequence[NodeId]) -> list[NodeId]:
        return list(nodes)

    async def load_saved(self, cast: Cast, node: NodeId, source: NodeId) -> None:
        pass

    async def perform(
        self, round_number: int, phase: Phase, paces: PerStep, courses: Courses, deadline_s: float
    ) -> Mapping[int, Report]:
        reports = {d: Report("ok", seconds) for d, seconds in modelled(phase, paces).items()}
        if any(self._gone):
            devices, edges = self._gone
            struck = {d for d in reports if d in devices or phase.plan[d].edge in edges}
            reports |= dict.fromkeys(dependants(phase, struck), Report("lost", ()))
        return reports

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        pass

    async def aggregate(
        self, participants: Plan, exchanges: Sequence[Exchange], catching_up: Collection[int]
    ) -> list[Exchanged]:
        due = {
            size: Detail(exchange_s(self._cast.scenario, size), 0.0, size, "")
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
