"""Who is there for a round: the scenario's faults, nodes that come and go, and edges that catch up.

Nodes are admitted between rounds. A device that returns has the state that it had at the last
checkpoint. So has an edge, which then takes no devices until its neighbours have sent their mean.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from controller.backends.base import Backend, Exchanged
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.config.faults import SUDDEN
from splitcore.errors import AllNodesLost
from splitcore.ids import ROLES, NodeId
from splitcore.runtime.pauses import awake_time
from splitcore.world import faults
from splitcore.world.faults import ActiveFaults, FaultEvent
from splitcore.world.topology import Topology

_CATCH_UP_ROUNDS = 3
"""An edge that hears nothing for this long goes on from what it has."""


class RoundMembers(NamedTuple):
    present: ByRole[list[int]]
    """Those that a plan can use."""
    catching_up: Collection[int]
    arrived: Collection[NodeId]
    """They have joined or returned since the last round."""
    happened: Sequence[FaultEvent]
    inherited: Mapping[int, int] = frozendict()
    """By edge: the lost edge whose saved model it has been given."""


class Availability:
    def __init__(
        self, registry: NodeRegistry, fleet: Backend, empty: Callable[[], set[int]]
    ) -> None:
        """`empty` gives the devices whose batteries have run out."""
        self._empty = empty
        self._registry, self._fleet, self._faults = registry, fleet, registry.scenario.faults
        self.active_faults: ActiveFaults = {}
        self.catching_up: dict[int, int] = {}
        """By edge: how many more rounds it may wait."""
        self.unrecorded: set[NodeId] = set()

    def held(self) -> set[NodeId]:
        """The nodes that a fault keeps away."""
        return {
            n for n, (which, _) in self.active_faults.items() if self._faults[which].kind != "slow"
        }

    def slowed(self) -> dict[NodeId, float]:
        faults = ((node, self._faults[which]) for node, (which, _) in self.active_faults.items())
        return {node: fault.factor for node, fault in faults if fault.kind == "slow"}

    def model_holders(self) -> set[int]:
        """The edges that are present and up to date."""
        stale = {*self.catching_up, *(node.number for node in self.unrecorded if node.role)}
        return set(self._fleet.present().edges) - stale

    def will_lose_every_holder(self, number: int) -> bool:
        """Whether the scenario's faults take away, in this round, every edge that has the model."""
        if not (self._faults and (holders := self.model_holders())):
            return False
        seed, counts = self._registry.scenario.seed, self._registry.counts
        _, happened = faults.advance(self._faults, seed, number, self.active_faults, counts)
        struck = (node for kind, node in happened if kind in SUDDEN or kind == "leave")
        return holders <= {node.number for node in struck if node.role}

    async def wait_for_someone(self, number: int) -> None:
        """Of each role, unless the scenario itself will bring one."""
        until = awake_time() + (patience_s := self._registry.scenario.wait_for_nodes)
        while missing := [
            ROLES[role]
            for role, nodes in enumerate(self._present())
            if not nodes and not faults.may_come(self._faults, number - 1, self.active_faults, role)
        ]:
            if len(self._empty()) == self._registry.counts.devices:
                raise AllNodesLost("every device's battery has run out")
            left_s = until - awake_time()
            if left_s <= 0 or self._registry.scenario.clock == "simulated":
                waited = f", and none came in {patience_s:g} s" if left_s <= 0 < patience_s else ""
                raise AllNodesLost(f"every {missing[0]} is lost{waited}")
            if await self._fleet.anyone_coming(self.held(), left_s):
                return

    async def call(self, number: int) -> RoundMembers:
        registry, away, known = self._registry, self.held(), self._registry.counts
        self.active_faults, happened = faults.advance(
            self._faults, registry.scenario.seed, number, self.active_faults, known
        )
        sudden = {node for kind, node in happened if kind in SUDDEN}
        await self._fleet.inject([each for each in happened if each.kind == "leave"])
        self._fleet.dismiss(away | (held := self.held() - sudden))
        coming = (
            h for h in happened if h.kind == "join" or (h.kind == "return" and h.node in away)
        )
        called = [each for each in coming if each.node not in held]
        roles = [node.role for kind, node in called if kind == "join"]
        if roles := roles + await self._fleet.new_workers(held):
            back = (n.number for kind, n in called if (kind, n.role) == ("return", 0))
            here = {*self._fleet.present().devices, *back}
            for role in roles:
                node = registry.add(role, here)
                here |= {node.number} if role == 0 else set()
        self.unrecorded |= await self._fleet.admit(registry, held, called)
        arrived, self.unrecorded = self.unrecorded, set()
        happened += [
            FaultEvent("return" if node.number < known[node.role] else "join", node)
            for node in sorted(arrived - {node for _, node in called})
        ]
        devices, edges = self._present()
        self._note_stale_edges(edges, [node.number for node in arrived if node.role == 1])
        ready = [edge for edge in edges if edge not in self.catching_up]
        return RoundMembers(ByRole(devices, ready), set(self.catching_up), arrived, happened)

    def exchanged(self, exchanges: Sequence[Exchanged]) -> None:
        heard = {each.target for each in exchanges}
        waiting = ((edge, left - 1) for edge, left in self.catching_up.items() if edge not in heard)
        self.catching_up = {edge: left for edge, left in waiting if left}

    def _present(self) -> ByRole[list[int]]:
        """A device with an empty battery stays connected, so that its model can still be saved."""
        (devices, edges), empty = self._fleet.present(), self._empty()
        return ByRole([d for d in devices if d not in empty] if empty else devices, edges)

    def _note_stale_edges(self, here: Collection[int], arrived: Collection[int]) -> None:
        """Those with a neighbour that is up to date catch up from it."""
        stale = self.catching_up | dict.fromkeys(arrived, _CATCH_UP_ROUNDS)
        links = Topology(self._registry.scenario).every_link if stale else ()
        helped = {target for source, target in links if source in here and source not in stale}
        self.catching_up = {e: left for e, left in stale.items() if e in helped and e in here}
