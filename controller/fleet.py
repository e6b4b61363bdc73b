"""What the round loop asks of the nodes. A clock is a way of answering.

The simulated fleet here answers by arithmetic. The live one, in `live`, asks real services.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from splitcore.arrays import ByRole
from splitcore.courses import Courses
from splitcore.scenario import Scenario
from splitcore.script import Script, exchange_s
from splitcore.steps import Exchange, Phase, Plan
from splitcore.timeline import PerStep, modelled
from splitcore.wire.v1.worker_pb2 import Job
from splitcore.world import World

Status = Literal["ok", "late", "lost"]
Scores = dict[str, Any]

UNSCORED: Scores = dict.fromkeys(("accuracy", "balanced_accuracy", "own_classes_accuracy"))


class Detail(NamedTuple):
    """What a live node measured of a step, beside its duration."""

    due_s: float
    cpu_s: float
    bytes: int
    shaper: str


class Report(NamedTuple):
    """How one device's chain went."""

    status: Status
    durations: Sequence[float]
    """Of the steps that it finished. Where they overlap, NaN stands for any that it did not."""
    details: Mapping[int, Detail] = MappingProxyType({})
    elapsed_s: float | None = None
    """By the wall, on the realtime clock."""
    loss: float | None = None


class Exchanged(NamedTuple):
    source: int
    target: int
    duration_s: float
    detail: Detail


class Fleet(Protocol):
    time_scale: float | None
    """Wall seconds per emulated second, on the realtime clock."""

    async def start(self, job: Job, script: Script, world: World) -> None: ...

    async def present(self) -> ByRole[list[int]]:
        """The nodes that a plan can use now."""

    async def perform(
        self, round_number: int, phase: Phase, paces: PerStep, courses: Courses, deadline_s: float
    ) -> Mapping[int, Report]:
        """Run a phase's chains. The nodes hold the results until it is committed."""

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        """Commit a handover. `resident` is the mass behind each edge's own copy of each block."""

    async def aggregate(self, participants: Plan, exchanges: Sequence[Exchange]) -> list[Exchanged]:
        """Commit training. Returns the exchanges that arrived."""

    async def score(self, placed: Plan) -> Scores: ...

    def models(self, placed: Plan) -> AsyncIterator[tuple[str, bytes]]:
        """Safetensors files by owner. The main one has none."""

    def nodes(self) -> list[dict[str, Any]]: ...

    def host_flops_per_s(self) -> float | None: ...

    async def close(self) -> None: ...


class SimulatedFleet:
    time_scale: float | None = None

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario

    async def start(self, job: Job, script: Script, world: World) -> None:
        pass

    async def present(self) -> ByRole[list[int]]:
        scenario = self._scenario
        return ByRole(list(range(scenario.device_count)), list(range(scenario.edges.count)))

    async def perform(
        self, round_number: int, phase: Phase, paces: PerStep, courses: Courses, deadline_s: float
    ) -> Mapping[int, Report]:
        return {device: Report("ok", seconds) for device, seconds in modelled(phase, paces).items()}

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        pass

    async def aggregate(self, participants: Plan, exchanges: Sequence[Exchange]) -> list[Exchanged]:
        due = {
            size: Detail(exchange_s(self._scenario, size), 0.0, size, "")
            for size in {size for _, _, size in exchanges}
        }
        return [
            Exchanged(source, target, due[size].due_s, due[size])
            for source, target, size in exchanges
        ]

    async def score(self, placed: Plan) -> Scores:
        return {}

    async def models(self, placed: Plan) -> AsyncIterator[tuple[str, bytes]]:
        none: list[tuple[str, bytes]] = []
        for model in none:
            yield model

    def nodes(self) -> list[dict[str, Any]]:
        return []

    def host_flops_per_s(self) -> float | None:
        return None

    async def close(self) -> None:
        pass
