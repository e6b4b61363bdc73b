"""What the round loop asks of the nodes. A clock is a way of answering.

The fleet in `simulated` answers by arithmetic. The one in `live` asks real services.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.ids import NodeId
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Exchange, Phase, Plan
from splitcore.schedule.timeline import PerStep
from splitcore.world.faults import FaultEvent
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions, World

Status = Literal["ok", "late", "lost"]
Scores = dict[str, Any]

UNSCORED: Scores = dict.fromkeys(("accuracy", "balanced_accuracy", "own_classes_accuracy"))


class Detail(NamedTuple):
    """What a live node measured of a step, beside its duration."""

    due_s: float
    cpu_s: float
    bytes: int
    shaper: str
    host_flops_per_s: float = 0.0


class Report(NamedTuple):
    """How one device's chain went."""

    status: Status
    durations: Sequence[float]
    """Of the steps that it finished. Where they overlap, NaN stands for any that it did not."""
    details: Mapping[int, Detail] = frozendict()
    elapsed_s: float | None = None
    """By the wall, on the realtime clock."""
    loss: float | None = None


class Exchanged(NamedTuple):
    source: int
    target: int
    duration_s: float
    detail: Detail


class Backend(Protocol):
    states: dict[str, bytes]
    """By node, as last saved."""

    @property
    def time_scale(self) -> float | None:
        """Wall seconds per emulated second, on the realtime clock."""

    async def fit(
        self, builder: ScheduleBuilder, world: World, arrived: Collection[NodeId] | None
    ) -> None:
        """Calibrate for the nodes that have arrived, or at the start for all."""

    def present(self) -> ByRole[list[int]]:
        """The nodes that are there now."""

    def natives(self) -> Collection[int]:
        """The devices whose speeds and links are real."""

    def conditions(self, drawn: Conditions) -> Conditions:
        """With what is known of the native devices."""

    async def inject(self, faults: Sequence[FaultEvent]) -> None: ...

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        """Give these up, whether or not their loss has been noticed."""

    async def anyone_coming(self, held: Collection[NodeId], within_s: float) -> bool:
        """Wait a little, but no longer than that, for a node that could be admitted."""

    async def new_workers(self, held: Collection[NodeId]) -> list[int]:
        """The roles of the workers that have come, and are none that has been here before."""

    async def admit(
        self, registry: NodeRegistry, held: Collection[NodeId], called: Sequence[FaultEvent]
    ) -> set[NodeId]:
        """Fill the empty seats that are not `held`. The `called` are sent for, and waited for."""

    async def save(self, registry: NodeRegistry, nodes: Sequence[NodeId]) -> list[NodeId]:
        """Add these nodes' states to `states`, and return those that were there to give one."""

    async def load_saved(self, registry: NodeRegistry, node: NodeId, source: NodeId) -> None:
        """Replace the state of `node` with the one that `source` last saved."""

    async def perform(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        """Run a phase's chains. The nodes hold the results until it is committed."""

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        """Commit a handover. `resident` is the mass behind each edge's own copy of each block."""

    async def aggregate(
        self, participants: Plan, exchanges: Sequence[Exchange], catching_up: Collection[int]
    ) -> list[Exchanged]:
        """Commit training on the edges. Returns the exchanges that arrived."""

    def commit(self, devices: Iterable[int]) -> None:
        """These keep what they hold from the last phase."""

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        """Edges that are `stale` have no model to speak of."""

    def models(self, placed: Plan, stale: Collection[int]) -> AsyncIterator[tuple[str, bytes]]:
        """Safetensors files by owner. The main one has none."""

    def saved_models(
        self, states: Mapping[str, bytes], placed: Plan, stale: Collection[int]
    ) -> AsyncIterator[tuple[str, bytes]]:
        """Like `models`, from checkpointed states instead of the nodes."""

    def nodes(self) -> list[dict[str, Any]]: ...

    def host_flops_per_s(self) -> float | None: ...

    async def close(self) -> None: ...
