"""Testing and saving the fleet's models, at the controller and off the emulated clock.

There is a model for each edge or, where parts are private, for each device: its own head and tail
around its edge's body.
"""

import asyncio
import statistics
from collections.abc import AsyncIterator, Iterator, Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from controller.fleet import Scores
from controller.live.workers import Worker
from controller.workload import Workload
from splitcore.data.dataset import Samples
from splitcore.errors import SplitbedError
from splitcore.learning.network import Weights
from splitcore.process import compute
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES, parts
from splitcore.steps import Plan

_BATCH_SIZE = 128


class Evaluation:
    def __init__(
        self,
        scenario: Scenario,
        workload: Workload,
        devices: Sequence[Worker],
        edges: Sequence[Worker],
    ) -> None:
        assert workload.material is not None
        self._material, self._network = workload.material, workload.material.network
        self._private = SCHEMES[scenario.scheme].private_parts
        self._devices, self._edges = devices, edges

    async def score(self, placed: Plan) -> Scores:
        """The mean accuracy over the models."""
        accuracy: dict[int, float] = {}
        models = await self._gather(placed)
        for weights in models.values():
            if id(weights) not in accuracy:
                accuracy[id(weights)] = await compute(self._accuracy, weights)
        return {"accuracy": statistics.mean(accuracy[id(weights)] for weights in models.values())}

    async def models(self, placed: Plan) -> AsyncIterator[tuple[str, bytes]]:
        """The first device's model, or the edge's with the least training loss (eq. 1), is main."""
        models = await self._gather(placed)
        main = next(iter(models))
        if len({id(weights) for weights in models.values()}) == 1 and not self._private:
            models = {main: models[main]}
        elif not self._private:
            losses = {owner: await compute(self._loss, models[owner]) for owner in models}
            main = min(losses, key=losses.__getitem__)
        for owner, weights in models.items():
            yield "" if owner == main else owner, await compute(self._file, owner, weights)

    async def _gather(self, placed: Plan) -> dict[str, Weights]:
        """Models by owner. Edges that agree share one dict."""
        by_edge: dict[int, Weights] = {}
        fetched = await asyncio.gather(*(e.fetch(self._network.all_blocks) for e in self._edges))
        for edge, weights in enumerate(fetched):
            if weights is not None:
                by_edge[edge] = next((w for w in by_edge.values() if _equal(w, weights)), weights)
        if not by_edge:
            raise SplitbedError("every edge is lost, and the model with them")
        if not (self._private and placed):
            return {self._edges[edge].id: weights for edge, weights in by_edge.items()}

        models = {}
        for device, (edge, cuts, _) in sorted(placed.items()):
            head, _, tail = parts(cuts, len(self._network.all_blocks))
            if (own := await self._devices[device].fetch(head + tail)) is not None:
                body = by_edge.get(edge) or next(iter(by_edge.values()))
                models[self._devices[device].id] = body | own
        if not models:
            raise SplitbedError("every device is lost, and its head and tail with it")
        return models

    def _accuracy(self, weights: Weights) -> float:
        test = self._material.dataset.test
        right = sum((s.argmax(1) == y).sum().item() for s, y in self._scores(weights, test))
        return right / len(test)

    def _loss(self, weights: Weights) -> float:
        train = self._material.dataset.train.subset(np.concatenate(self._material.rows))
        batches = self._scores(weights, train)
        return sum(functional.cross_entropy(s, y, reduction="sum").item() for s, y in batches)

    def _scores(self, weights: Weights, samples: Samples) -> Iterator[tuple[Tensor, Tensor]]:
        network = self._network
        network.model.eval()
        for start in range(0, len(samples), _BATCH_SIZE):
            x, y = network.batch(samples, slice(start, start + _BATCH_SIZE))
            with torch.no_grad(), self._material.files.blamed("evaluating the model"):
                scores = network.forward(network.all_blocks, weights, x, seed=0)
            assert isinstance(scores, Tensor)
            yield scores, y

    def _file(self, owner: str, weights: Weights) -> bytes:
        # Copies, because safetensors refuses tensors that share memory, as tied weights do.
        state = self._network.state_dict(weights)
        copies = {n: t.clone(memory_format=torch.contiguous_format) for n, t in state.items()}
        return safetensors.torch.save(copies, {"format": "pt", "owner": owner})


def _equal(one: Weights, other: Weights) -> bool:
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items())
