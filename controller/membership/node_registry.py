"""The nodes that a run has had so far. An id is never given up, so the cast only grows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from controller.run.workload import Workload
from splitcore.arrays import ByRole
from splitcore.config.scenario import Scenario
from splitcore.ids import NodeId


class NodeRegistry:
    def __init__(self, scenario: Scenario, workload: Workload) -> None:
        self.scenario, self.workload = scenario, workload
        self._first = scenario
        """Newcomers take its device groups in turn."""

    @property
    def counts(self) -> ByRole[int]:
        return ByRole(len(self.workload.shards), self.scenario.edges.count)

    def add(self, role: int, devices_here: Iterable[int]) -> NodeId:
        """A new device takes the first of the shards that the fewest of those here hold."""
        shards, node = self.workload.shards, NodeId(role, self.counts[role])
        if role == 0:
            held = Counter(shards[device] for device in devices_here)
            shards = [*shards, min(range(len(self.workload.sizes_by_shard)), key=held.__getitem__)]
        self.become(shards, self.counts.edges + role)
        return node

    def become(self, shards: Sequence[int], edges: int) -> None:
        if (len(shards), edges) != self.counts:
            self.scenario = self._first.for_fleet(len(shards), edges)
            self.workload = self.workload.with_shards(self.scenario, list(shards))
