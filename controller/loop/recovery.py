"""What a run falls back on when every edge that holds the model is lost.

If one of them was saved after the last training, the next edge to come is given that model and the
run goes on. That is always so for a scenario's own faults. Otherwise the run fails, and leaves a
checkpoint to resume from. That is the last checkpoint, unless a newer one is in memory. While only
one edge holds the model, the controller takes checkpoints in memory as often as 2% of the run's
time allows.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple

from controller.backends.base import ModelStore
from controller.membership.availability import Availability, RoundMembers
from controller.membership.node_registry import NodeRegistry
from splitcore.errors import SplitbedError
from splitcore.ids import NodeId, Role

REST_FACTOR = 50
"""After a checkpoint in memory, the next waits this many times as long as that one took."""

Models = Callable[[], AsyncIterator[tuple[str, bytes]]]


class ModelLost(SplitbedError):
    """Edges are present, but none of them has the training so far."""


class RecoveryPoint(NamedTuple):
    """The latest checkpoint and its models, which a run leaves behind if it fails."""

    round: int
    models: Models
    unsent: Mapping[str, bytes]
    """The checkpoint's files. Empty if the client has them already."""


class ModelKeeper:
    """Makes sure that training never goes on from an older model as if it were the latest."""

    def __init__(
        self, registry: NodeRegistry, store: ModelStore, availability: Availability
    ) -> None:
        self._store, self._availability = store, availability
        self._has_model = registry.scenario.clock != "simulated"
        self._holders: set[int] = set()
        self.saved: frozenset[int] | None = None
        """The edges whose saved state has all the training so far. None until the first training or
        save, and then the newest saves in the resumed checkpoint are used.
        """

    def begin_round(self, number: int) -> list[NodeId]:
        """The edges to save now, because this round's faults remove all that have the model."""
        self._holders = self._availability.model_holders()
        if self._has_model and self._availability.will_lose_every_holder(number):
            return [NodeId(Role.EDGE, edge) for edge in sorted(self._holders)]
        return []

    def note_saved(self, node: NodeId) -> None:
        if node.role is Role.EDGE and node.number in self._availability.model_holders():
            self.saved = frozenset({node.number, *(self.saved or ())})

    async def restore_lost_model(
        self, round_members: RoundMembers, saved_at: Mapping[int, int]
    ) -> dict[int, int]:
        """If no present edge has the latest model, load a saved one. Returns {edge: source}."""
        edges, sources = round_members.present.edges, self.saved
        stayed = (edge for edge in edges if NodeId(Role.EDGE, edge) not in round_members.arrived)
        if not (self._has_model and edges) or self._holders.intersection(stayed):
            return {}
        if sources is None:
            if not saved_at:  # nothing has been trained yet
                return {}
            sources = frozenset(e for e, at in saved_at.items() if at == max(saved_at.values()))
        if not sources:
            raise ModelLost("every edge that had the latest model is lost")
        inherited = {edge: min(sources) for edge in edges if edge not in sources}
        for edge, source in inherited.items():
            await self._store.load_saved(NodeId(Role.EDGE, edge), NodeId(Role.EDGE, source))
        return inherited
