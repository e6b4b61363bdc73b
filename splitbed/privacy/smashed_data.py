"""Computes, in one process, the tensors that would cross each cut. No weight is updated."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from splitcore.config.privacy import Privacy
from splitcore.learning.clipping import clip_and_noise
from splitcore.learning.split_model import SplitModel, Value, Weights
from splitcore.learning.stage import Tensors, named

MAX_WIDTH = 8192
"""A sample with more features than this is randomly projected down to this many."""


class Observation(NamedTuple):
    """Identifies something that an edge can see: a kind of tensor at a cut."""

    kind: str
    """`activations` at a first cut; `gradients`, or the `body`'s own output, at a second."""
    cut: int


class Traffic:
    """Runs batches through the model, and yields the tensors that an edge could see."""

    def __init__(
        self,
        split_model: SplitModel,
        weights: Weights,
        first_cuts: list[int],
        second_cuts: Mapping[int, int],
    ) -> None:
        """`second_cuts` maps each second cut to the first cut that is used with it."""
        self._split_model, self._first_cuts, self._second_cuts = (
            split_model,
            first_cuts,
            second_cuts,
        )
        self._weights = split_model.working_copy(weights)

    def of(
        self, x: Tensor, y: Tensor, seed: int, privacy: Privacy
    ) -> Iterator[tuple[Observation, Tensors]]:
        """Yield everything that an edge could see of one batch, under the defences in `privacy`."""

        def send_activations(tensors: Tensors) -> Tensors:
            return clip_and_noise(tensors, privacy.clip_activations, privacy.noise)

        bare = self._forward(x, seed)
        for cut in self._first_cuts:
            yield Observation("activations", cut), send_activations(bare[cut])
        # Clipped activations change all that follows them, so each first cut needs its own pass.
        groups: dict[int, list[int]] = {}
        for second, first in self._second_cuts.items():
            groups.setdefault(first if privacy.clip_activations else 0, []).append(second)
        norm = privacy.clip_gradients and privacy.clip_gradients / len(x)
        for first, cuts in groups.items():
            values = self._forward(x, seed, {first: send_activations}) if first else bare
            self._backward(values, y, cuts)
            for cut in cuts:
                yield Observation("body", cut), values[cut]
                gradients = {n: t.grad for n, t in values[cut].items() if t.requires_grad}
                if found := {n: g for n, g in gradients.items() if g is not None}:
                    yield Observation("gradients", cut), clip_and_noise(found, norm, privacy.noise)

    def _forward(
        self, x: Tensor, seed: int, links: Mapping[int, Callable[[Tensors], Tensors]] = {}
    ) -> list[Tensors]:
        """The input, then each block's output as it would arrive over a link."""
        values = [named(x)]
        for block in self._split_model.all_blocks:
            # A block may work in place, and one of its outputs may feed another.
            copies = tuple(tensor.clone() for tensor in values[-1].values())
            entering: Value = copies[0] if "" in values[-1] else copies
            output = named(self._split_model.forward((block,), self._weights, entering, seed))
            output = links[block](output) if block in links else output
            values.append({name: tensor.clone() for name, tensor in output.items()})
        return values

    def _backward(self, values: list[Tensors], y: Tensor, cuts: list[int]) -> None:
        if wanted := [t for cut in cuts for t in values[cut].values() if t.requires_grad]:
            with self._split_model.using(self._split_model.all_blocks, self._weights):
                torch.autograd.backward(self._split_model.loss(values[-1][""], y), inputs=wanted)


def per_sample(tensors: Tensors, count: int) -> list[Tensor]:
    """Keep the tensors with a row per sample. Others, such as a shared mask, reveal no sample."""
    return [t.detach().float() for t in tensors.values() if t.shape[:1] == (count,)]


def as_rows(tensors: list[Tensor]) -> Tensor:
    """Flatten to (samples, at most MAX_WIDTH), by a random-sign projection that keeps distances."""
    rows = torch.cat([t.reshape(len(t), -1) for t in tensors], dim=1)
    rows = rows.nan_to_num(math.nan, 0, 0)  # an additive mask holds infinities
    if (width := rows.shape[1]) <= MAX_WIDTH:
        return rows
    padded = functional.pad(rows * _signs(width), (0, -width % MAX_WIDTH))
    return padded.view(len(rows), -1, MAX_WIDTH).sum(dim=1)


@functools.cache
def _signs(width: int) -> Tensor:
    return torch.randint(2, (width,), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
