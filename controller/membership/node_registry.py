"""The nodes that a run has had so far. An id is never reused, so their number only grows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from controller.run.workload import Workload
from splitcore.arrays import ByRole
from splitcore.config.scenario import Scenario
from splitcore.ids import NodeId, Role


class NodeRegistry:
    """The scenario and the workload, kept in step with the number of nodes as nodes join."""

    def __init__(self, scenario: Scenario, workload: Workload) -> None:
        self.scenario, self.workload = scenario, workload
        self._first = scenario
        """The scenario at the start. New devices are assigned to its device groups in turn."""

    @property
    def counts(self) -> ByRole[int]:
        return ByRole(len(self.workload.shards), self.scenario.edges.count)

    def add(self, role: Role, devices_here: Iterable[int]) -> NodeId:
        """Add a node. A device gets the first shard among those held by the fewest devices."""
        shards, node = self.workload.shards, NodeId(role, self.counts[role])
        edges = self.counts.edges
        if role is Role.EDGE:
            edges += 1
        else:
            held = Counter(shards[device] for device in devices_here)
            shards = [*shards, min(range(len(self.workload.sizes_by_shard)), key=held.__getitem__)]
        self.resize(shards, edges)
        return node

    def resize(self, shards: Sequence[int], edges: int) -> None:
        """Set the nodes: a device for each entry of `shards`, and this many edges."""
        if (len(shards), edges) != self.counts:
            self.scenario = self._first.with_node_counts(len(shards), edges)
            self.workload = self.workload.with_shards(self.scenario, list(shards))
