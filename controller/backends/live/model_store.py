"""The live backend's `ModelStore`: saves the workers' states, and tests their models."""

from collections.abc import (
    AsyncIterator,
    Collection,
    Mapping,
    Sequence,
)

from controller.backends.base import Scores
from controller.backends.live.worker_table import WorkerTable
from controller.backends.live.workers import SavedWorker, Worker
from controller.evaluation.evaluator import Evaluator
from controller.membership.node_registry import NodeRegistry
from splitcore.errors import AllNodesLost
from splitcore.ids import NodeId
from splitcore.schedule.steps import Plan


class LiveModels:
    """A `ModelStore` over the workers in a `WorkerTable`."""

    def __init__(self, registry: NodeRegistry, worker_table: WorkerTable) -> None:
        self._registry, self._worker_table = registry, worker_table
        self.states = worker_table.states
        self._evaluation: Evaluator | None = None

    def forget_evaluator(self) -> None:
        """Call this when nodes have arrived, because an evaluator knows each device's shard."""
        self._evaluation = None

    async def save(self, nodes: Sequence[NodeId]) -> list[NodeId]:
        return await self._worker_table.save(self._registry, nodes)

    async def load_saved(self, node: NodeId, source: NodeId) -> None:
        await self._worker_table[node].reload(self._worker_table.weights(self._registry, source))

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        try:
            return await self._evaluator().score(placed, stale)
        except AllNodesLost:
            return {}

    def models(
        self, placed: Plan, stale: Collection[int], states: Mapping[str, bytes] | None = None
    ) -> AsyncIterator[tuple[str, bytes]]:
        if states is None:
            return self._evaluator().models(placed, stale)
        model_and_data = self._registry.workload.model_and_data
        assert model_and_data is not None
        devices, edges = (
            [SavedWorker(w.node, states.get(w.id), model_and_data.split_model) for w in role]
            for role in self._worker_table.slots
        )
        return self._evaluation_of(devices, edges).models(placed, stale)

    def _evaluator(self) -> Evaluator:
        if self._evaluation is None:
            self._evaluation = self._evaluation_of(*self._worker_table.slots)
        return self._evaluation

    def _evaluation_of(self, devices: Sequence[Worker], edges: Sequence[Worker]) -> Evaluator:
        return Evaluator(
            self._registry.scenario, self._registry.workload, devices, edges, self.states
        )
