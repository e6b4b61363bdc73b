"""Tests and exports the nodes' models, at the controller and off the emulated clock.

There is a model for each edge. Under a scheme with private parts there is one for each device: its
own head and tail around its edge's body.
"""

import statistics
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from controller.backends.base import Scores
from controller.backends.live.workers import Worker
from controller.evaluation.metrics import Metrics
from controller.run.workload import Workload
from splitcore.arrays import Ints
from splitcore.config.scenario import Scenario
from splitcore.data.dataset import Samples
from splitcore.errors import AllNodesLost, SplitbedError
from splitcore.learning.clipping import clip_and_noise
from splitcore.learning.model_file import model_bytes
from splitcore.learning.split_model import Value, Weights, without_optimizer_state
from splitcore.learning.stage import named
from splitcore.runtime.process import compute
from splitcore.schedule.profile import Profile
from splitcore.schedule.schemes import SCHEMES, parts
from splitcore.schedule.steps import Plan

_BATCH_BYTES = 4 * 2**20
"""The limit on a batch's largest block output. Larger batches fall out of the CPU's cache."""
_DIVERGED = "training diverged: the model is no longer finite; try a lower train.lr"


def evaluation_batch_size(profile: Profile) -> int:
    largest = max(block.output_bytes for block in profile.blocks)
    return int(min(max(_BATCH_BYTES // largest, 8), 128))


class Evaluator:
    """Fetches weights from the workers, and assembles whole models to score or to export."""

    def __init__(
        self,
        scenario: Scenario,
        workload: Workload,
        devices: Sequence[Worker],
        edges: Sequence[Worker],
        saved: Mapping[str, bytes],
    ) -> None:
        """`saved` has each node's state as it was last checkpointed."""
        assert workload.model_and_data is not None
        self._model_and_data, self._split_model = (
            workload.model_and_data,
            workload.model_and_data.split_model,
        )
        self._private = SCHEMES[scenario.scheme].private_parts
        self._devices, self._edges, self._privacy = devices, edges, scenario.privacy
        self._saved = saved
        ignored = self._split_model.spec.ignored_labels
        self._metrics = Metrics(self._model_and_data.dataset, self._model_and_data.rows, ignored)
        self._batch_size = evaluation_batch_size(workload.profile)

    async def score(self, placed: Plan, stale: Collection[int]) -> Scores:
        models = await self._gather(placed, stale, absent_too=True)
        hits: dict[tuple[int, int], Ints] = {}
        by_owner = {}
        for owner, weights in models.items():
            if (key := (id(weights), cut := self._clipped_cut(owner, placed))) not in hits:
                hits[key] = await compute(self._hits, weights, cut)
            by_owner[owner] = hits[key]
        by_device = {}
        for device in self._devices:
            edge = self._edges[placed[device.index].edge].id if device.index in placed else ""
            if (own := by_owner.get(device.id if self._private else edge)) is not None:
                by_device[device.index] = own
        return self._metrics.scores(list(by_owner.values()), by_device)

    async def models(
        self, placed: Plan, stale: Collection[int]
    ) -> AsyncIterator[tuple[str, bytes]]:
        """Yield (owner, safetensors file). The main model has the owner "".

        That is the model of the edge with the least training loss (eq. 1) or, under private parts,
        the first device's.
        """
        models = await self._gather(placed, stale)
        for weights in {id(weights): weights for weights in models.values()}.values():
            await compute(self._check_finite, weights)
        main = next(iter(models))
        if len({id(weights) for weights in models.values()}) == 1 and not self._private:
            models = {main: models[main]}
        elif not self._private:
            losses = {owner: await compute(self._loss, models[owner]) for owner in models}
            main = min(losses, key=losses.__getitem__)
        for owner, weights in models.items():
            yield (
                "" if owner == main else owner,
                await compute(model_bytes, self._split_model, weights, owner),
            )

    async def _gather(
        self, placed: Plan, stale: Collection[int], *, absent_too: bool = False
    ) -> dict[str, Weights]:
        """Models by owner. Edges with equal weights share one dict."""
        by_edge: dict[int, Weights] = {}
        for edge, worker in enumerate(self._edges):
            if (
                edge not in stale
                and (weights := await worker.fetch(self._split_model.all_blocks)) is not None
            ):
                by_edge[edge] = next((w for w in by_edge.values() if _equal(w, weights)), weights)
        if not by_edge:
            raise AllNodesLost("every edge is lost, and the model with them")
        if not (self._private and placed):
            return {self._edges[edge].id: weights for edge, weights in by_edge.items()}

        models, absent = {}, {}
        for device, (edge, cuts, _, _) in sorted(placed.items()):
            head, _, tail = parts(cuts, len(self._split_model.all_blocks))
            worker, body = self._devices[device], by_edge.get(edge) or next(iter(by_edge.values()))
            if (own := await worker.fetch(head + tail)) is not None:
                models[worker.id] = body | own
            elif absent_too:
                absent[worker.id] = body | self._split_model.select(
                    self._last_saved(worker), head + tail
                )
        if not models:
            raise AllNodesLost("every device is lost, and its head and tail with it")
        if absent_too:
            unplaced = (worker for worker in self._devices if worker.index not in placed)
            absent |= {worker.id: self._last_saved(worker) for worker in unplaced}
        return models | absent

    def _last_saved(self, device: Worker) -> Weights:
        """The device's last saved model, or the initial model if it was never saved."""
        if device.id not in self._saved:
            return self._split_model.initial
        return self._split_model.initial | without_optimizer_state(
            safetensors.torch.load(self._saved[device.id])
        )

    def _clipped_cut(self, owner: str, placed: Plan) -> int:
        """The cut at which testing clips activations as training did, or 0 for no clipping.

        It is the most common first cut among the model's devices.
        """
        if not self._privacy.clip_activations:
            return 0
        own = [a for d, a in placed.items() if owner in (f"device-{d}", f"edge-{a.edge}")]
        return statistics.mode([(*a.cuts, 0)[0] for a in own or placed.values()] or [0])

    def _clip_and_noise(self, value: Value) -> Value:
        sent = clip_and_noise(named(value), self._privacy.clip_activations, self._privacy.noise)
        return sent[""] if "" in sent else tuple(sent.values())

    def _hits(self, weights: Weights, cut: int) -> Ints:
        """Correct test predictions by class, shape (classes,)."""
        test = self._model_and_data.dataset.test
        with self._testing(weights):
            predictions = [s.argmax(-1) for s, _ in self._scores(test, np.arange(len(test)), cut)]
        return self._metrics.hits(torch.cat(predictions).numpy())

    def _loss(self, weights: Weights) -> float:
        split_model, rows = self._split_model, np.concatenate(self._model_and_data.rows)
        with self._testing(weights):
            batches = self._scores(self._model_and_data.dataset.train, rows)
            return sum(
                split_model.scaled_loss(s, y, split_model.loss_denominator(y)).item()
                for s, y in batches
            )

    @contextmanager
    def _testing(self, weights: Weights) -> Iterator[None]:
        with (
            self._model_and_data.files.wrap_user_errors("evaluating the model"),
            self._split_model.testing(weights),
        ):
            yield

    def _scores(self, data: Samples, rows: Ints, cut: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(rows), self._batch_size):
            x, y = self._split_model.batch(data, rows[start : start + self._batch_size])
            if cut:
                scores = self._split_model.predict_split(x, cut, self._clip_and_noise, seed=start)
            else:
                scores = self._split_model.predict(x, seed=start)
            if scores.isnan().any():
                raise SplitbedError(_DIVERGED)
            yield scores, y

    def _check_finite(self, weights: Weights) -> None:
        """Raise if training diverged. A tensor that began with infinities may keep them."""
        for name, tensor in weights.items():
            if not tensor.isfinite().all() and self._split_model.initial[name].isfinite().all():
                raise SplitbedError(_DIVERGED)
        with self._testing(weights):
            next(self._scores(self._model_and_data.dataset.test, np.arange(1)))


def _equal(one: Weights, other: Weights) -> bool:
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items())
