"""What the round loop needs from the nodes: `Backend`, with its `NodePool` and `ModelStore`.

`simulated.py` implements these by arithmetic, and `live/` with real services.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from splitcore.arrays import ByRole
from splitcore.ids import NodeId, Role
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
    """The emulated seconds that the step should have taken."""
    cpu_s: float
    bytes: int
    shaper: str
    host_flops_per_s: float = 0.0


class Report(NamedTuple):
    """The result of one device's step list."""

    status: Status
    durations: Sequence[float]
    """Emulated seconds, by step. NaN, or a missing entry, marks a step that did not finish."""
    details: Mapping[int, Detail] = frozendict()
    elapsed_s: float | None = None
    """The whole list's wall time divided by the time scale. Only on the realtime clock."""
    loss: float | None = None


class Exchanged(NamedTuple):
    """A model that the edge `source` sent to the edge `target`."""

    source: int
    target: int
    duration_s: float
    detail: Detail


class HostTiming(NamedTuple):
    """How the host's time relates to emulated time."""

    time_scale: float | None = None
    """Wall seconds per emulated second. None except on the realtime clock."""
    host_flops_per_s: float | None = None
    """The slowest host's speed on the reference workload. None on the simulated clock."""


class NodePool(Protocol):
    """Which nodes are connected, and how they leave and join. `Availability` drives it."""

    def present(self) -> ByRole[list[int]]:
        """The numbers of the nodes that can take orders now."""

    def native_devices(self) -> Collection[int]:
        """The native devices: those whose speeds and links are real, not emulated."""

    def describe(self) -> list[dict[str, Any]]:
        """Each worker's host, process and status, for the run folder."""

    async def inject(self, faults: Sequence[FaultEvent]) -> None:
        """Apply these faults to their nodes."""

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        """Mark these nodes as lost, whether or not their loss has been noticed."""

    async def wait_for_arrival(self, absent: Collection[NodeId], within_s: float) -> bool:
        """Wait briefly, at most `within_s`, and say whether a worker could be admitted."""

    async def new_workers(self, absent: Collection[NodeId]) -> list[Role]:
        """The roles of newly connected workers that match no earlier node."""

    async def admit(self, absent: Collection[NodeId], called: Sequence[FaultEvent]) -> set[NodeId]:
        """Fill the empty slots, except those that a fault keeps `absent`. Returns those filled.

        `called` are the scenario's joins and returns, whose workers are started and waited for.
        """


class ModelStore(Protocol):
    """Saves, restores and tests the nodes' weights. `stale` edges have no up-to-date model."""

    states: dict[str, bytes]
    """By node id: its last saved state, as a safetensors file."""

    async def save(self, nodes: Sequence[NodeId]) -> list[NodeId]:
        """Add these nodes' states to `states`. Returns the nodes that were there to give one."""

    async def load_saved(self, node: NodeId, source: NodeId) -> None:
        """Replace the state of `node` with the one that `source` last saved."""

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        """The current models' scores on the test set."""

    def models(
        self, placed: Plan, stale: Collection[int], states: Mapping[str, bytes] | None = None
    ) -> AsyncIterator[tuple[str, bytes]]:
        """(owner, safetensors file) pairs, from `states` if given and otherwise from the nodes.

        The main model's owner is the empty string.
        """


class Backend(Protocol):
    """Runs a round's phases and commits their results."""

    @property
    def nodes(self) -> NodePool: ...

    @property
    def store(self) -> ModelStore: ...

    def host_timing(self) -> HostTiming: ...

    async def calibrate(self, builder: ScheduleBuilder, world: World, *, warm_up: bool) -> None:
        """Choose the time scale: at the start, with a warm-up round, and after nodes arrive."""

    def conditions(self, drawn: Conditions) -> Conditions:
        """The world's conditions, with native devices at their measured speeds and rates."""

    async def run_phase(
        self,
        round_number: int,
        phase: Phase,
        rates: PerStep,
        link_dynamics: LinkMap,
        deadline_s: float,
    ) -> Mapping[int, Report]:
        """Run each device's step list. The nodes hold the results until they are committed."""

    async def merge(self, participants: Plan, resident: Mapping[int, Mapping[int, float]]) -> None:
        """Commit a block migration.

        `resident[edge][block]` is the number of samples behind the edge's own copy of the block.
        """

    async def aggregate(
        self, participants: Plan, exchanges: Sequence[Exchange], catching_up: Collection[int]
    ) -> list[Exchanged]:
        """Commit training on the edges, which average. Returns the exchanges that arrived."""

    def commit(self, devices: Iterable[int]) -> None:
        """Let these devices keep their results of the last phase."""
