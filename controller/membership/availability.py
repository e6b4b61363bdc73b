"""Which nodes are available in a round, given the scenario's faults and workers that come and go.

Nodes are admitted between rounds. A returning node has its state of the last checkpoint. A
returning edge then catches up: it takes no devices until its neighbours have sent their mean.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from controller.backends.base import Exchanged, NodePool
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.config.faults import SUDDEN_FAULTS
from splitcore.errors import AllNodesLost
from splitcore.ids import NodeId, Role
from splitcore.runtime.pauses import awake_time
from splitcore.world import faults
from splitcore.world.faults import ActiveFaults, FaultEvent
from splitcore.world.topology import Topology

_CATCH_UP_ROUNDS = 3
"""An edge that receives no neighbour's model for this many rounds goes on with its own."""


class RoundMembers(NamedTuple):
    """The nodes of one round, and how they changed since the round before."""

    present: ByRole[list[int]]
    """The nodes that a plan can use."""
    catching_up: Collection[int]
    """The edges that are connected, but still wait for their neighbours' model."""
    arrived: Collection[NodeId]
    """The nodes that have joined or returned since the last round."""
    fault_events: Sequence[FaultEvent]
    inherited: Mapping[int, int] = frozendict()
    """By edge: the lost edge whose saved model it has been given."""


class Availability:
    """Applies the scenario's faults round by round, and admits the workers that arrive."""

    def __init__(
        self, registry: NodeRegistry, nodes: NodePool, empty: Callable[[], set[int]]
    ) -> None:
        """`empty` gives the devices whose batteries have run out."""
        self._empty = empty
        self._registry, self._nodes, self._faults = registry, nodes, registry.scenario.faults
        self.active_faults: ActiveFaults = {}
        self.catching_up: dict[int, int] = {}
        """By edge: how many more rounds it may wait."""
        self.unrecorded: set[NodeId] = set()
        """Nodes that are connected, but whose arrival no round has reported yet."""

    def absent(self) -> set[NodeId]:
        """The nodes that a fault keeps away."""
        return {
            n for n, (which, _) in self.active_faults.items() if self._faults[which].kind != "slow"
        }

    def slowed(self) -> dict[NodeId, float]:
        """By node with a `slow` fault: the factor by which it computes more slowly."""
        faults = ((node, self._faults[which]) for node, (which, _) in self.active_faults.items())
        return {node: fault.factor for node, fault in faults if fault.kind == "slow"}

    def model_holders(self) -> set[int]:
        """The edges that are present and up to date."""
        stale = {
            *self.catching_up,
            *(node.number for node in self.unrecorded if node.role is Role.EDGE),
        }
        return set(self._nodes.present().edges) - stale

    def will_lose_every_holder(self, number: int) -> bool:
        """Whether the scenario's faults take away, in this round, every edge that has the model."""
        if not (self._faults and (holders := self.model_holders())):
            return False
        seed, counts = self._registry.scenario.seed, self._registry.counts
        _, fault_events = faults.advance(self._faults, seed, number, self.active_faults, counts)
        affected = (node for kind, node in fault_events if kind in SUDDEN_FAULTS or kind == "leave")
        return holders <= {node.number for node in affected if node.role is Role.EDGE}

    async def wait_for_each_role(self, number: int) -> None:
        """Wait until there is a device and an edge, unless the scenario itself will bring one."""
        until = awake_time() + (patience_s := self._registry.scenario.wait_for_nodes)
        while missing := [
            role.label
            for role, present in zip(Role, self._present(), strict=True)
            if not present
            and not faults.may_come(self._faults, number - 1, self.active_faults, role)
        ]:
            if len(self._empty()) == self._registry.counts.devices:
                raise AllNodesLost("every device's battery has run out")
            left_s = until - awake_time()
            if left_s <= 0 or self._registry.scenario.clock == "simulated":
                waited = f", and none came in {patience_s:g} s" if left_s <= 0 < patience_s else ""
                raise AllNodesLost(f"every {missing[0]} is lost{waited}")
            if await self._nodes.wait_for_arrival(self.absent(), left_s):
                return

    async def begin_round(self, number: int) -> RoundMembers:
        """Advance the faults to this round and admit arrivals. The caller injects sudden faults."""
        registry, away, known = self._registry, self.absent(), self._registry.counts
        self.active_faults, fault_events = faults.advance(
            self._faults, registry.scenario.seed, number, self.active_faults, known
        )
        sudden = {node for kind, node in fault_events if kind in SUDDEN_FAULTS}
        await self._nodes.inject([each for each in fault_events if each.kind == "leave"])
        self._nodes.dismiss(away | (absent := self.absent() - sudden))
        coming = (
            h for h in fault_events if h.kind == "join" or (h.kind == "return" and h.node in away)
        )
        called = [each for each in coming if each.node not in absent]
        roles = [node.role for kind, node in called if kind == "join"]
        if roles := roles + await self._nodes.new_workers(absent):
            back = (n.number for kind, n in called if (kind, n.role) == ("return", Role.DEVICE))
            here = {*self._nodes.present().devices, *back}
            for role in roles:
                node = registry.add(role, here)
                if role is Role.DEVICE:
                    here.add(node.number)
        self.unrecorded |= await self._nodes.admit(absent, called)
        arrived, self.unrecorded = self.unrecorded, set()
        fault_events += [
            FaultEvent("return" if node.number < known[node.role] else "join", node)
            for node in sorted(arrived - {node for _, node in called})
        ]
        devices, edges = self._present()
        self._note_stale_edges(edges, [node.number for node in arrived if node.role is Role.EDGE])
        ready = [edge for edge in edges if edge not in self.catching_up]
        return RoundMembers(ByRole(devices, ready), set(self.catching_up), arrived, fault_events)

    def exchanged(self, exchanges: Sequence[Exchanged]) -> None:
        """End the catching up of edges that have received a model, or have waited long enough."""
        heard = {each.target for each in exchanges}
        waiting = ((edge, left - 1) for edge, left in self.catching_up.items() if edge not in heard)
        self.catching_up = {edge: left for edge, left in waiting if left}

    def _present(self) -> ByRole[list[int]]:
        """A device with an empty battery stays connected, so that its model can still be saved."""
        (devices, edges), empty = self._nodes.present(), self._empty()
        return ByRole([d for d in devices if d not in empty] if empty else devices, edges)

    def _note_stale_edges(self, here: Collection[int], arrived: Collection[int]) -> None:
        """Mark an arrived edge as catching up, if it has a neighbour that is up to date."""
        stale = self.catching_up | dict.fromkeys(arrived, _CATCH_UP_ROUNDS)
        links = Topology(self._registry.scenario).every_link if stale else ()
        helped = {target for source, target in links if source in here and source not in stale}
        self.catching_up = {e: left for e, left in stale.items() if e in helped and e in here}
