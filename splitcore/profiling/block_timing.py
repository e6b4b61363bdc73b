"""Times each block, the optimizer and the codecs on this host, in the way a node times its steps.

Results are *work*, in FLOPs: seconds * the host's current FLOP/s on the reference workload. Drift
in the host's speed therefore cancels.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splitcore.arrays import Floats
from splitcore.codecs.apply import CodecSet
from splitcore.config.train import TrainConfig
from splitcore.learning.optimizer import fresh_state, optimizer_step
from splitcore.learning.split_model import SplitModel
from splitcore.learning.stage import Stage, Tensors
from splitcore.profiling.block_pass import run_blocks
from splitcore.profiling.reference_workload import HostSpeed

_MIN_REPEATS, _MAX_REPEATS = 5, 40
_MIN_S, _ENOUGH_S = 0.1, 3.0
"""CPU seconds per measurement. After _ENOUGH_S, it stops even with fewer than _MIN_REPEATS."""
_EVICTED_BYTES = 4 * 2**20


class BlockTimer:
    """Measures work in reference FLOPs. Results have the blocks on their last axis."""

    def __init__(self, split_model: SplitModel) -> None:
        self._split_model, self._stopwatch = split_model, split_model.processor.stopwatch
        self._host = HostSpeed(split_model.processor)
        self._eviction_buffer = torch.zeros(_EVICTED_BYTES, dtype=torch.uint8)

    def host_flops_per_s(self) -> Floats:
        return np.array(self._host.flops_per_s)

    def backward_call(self) -> Floats:
        """The fixed cost of calling `backward`, measured on an empty stage."""

        def measure() -> list[float]:
            stage, leaf = Stage(self._split_model), torch.zeros((), requires_grad=True)
            stage.forward([], {"": leaf}, seed=0)
            self._evict_caches()
            self._stopwatch.take()
            stage.backward({"": torch.ones(())})
            return [self._stopwatch.take()]

        return self._median(measure)

    def passes(self, x: Tensor, y: Tensor | None) -> Floats:
        """Shape (2, blocks): the forward pass and the backward pass."""

        def measure() -> list[list[float]]:
            passes = run_blocks(self._split_model, x, y, self._evict_caches)
            return [[block.forward_s for block in passes], [block.backward_s for block in passes]]

        return self._median(measure, min_s=_MIN_S * (1 if len(x) <= 2 else 3))

    def updates(self, train: TrainConfig) -> Floats:
        """Shape (2, blocks): accumulating a gradient, and the optimizer step."""

        def measure(weights: Tensors) -> list[float]:
            gradients = {name: torch.full_like(t, 0.01) for name, t in weights.items()}
            more = {name: gradient.clone() for name, gradient in gradients.items()}
            add_s = self._timed(lambda: [g.add_(more[name]) for name, g in gradients.items()])[1]
            state = {n: t.clone() for n, t in fresh_state(weights, weights, train).items()}
            return [
                add_s,
                self._timed(optimizer_step, weights | state, gradients, train, train.lr)[1],
            ]

        return self._median(lambda: [measure(block) for block in self._trainable()]).T

    def tensor_coding(
        self, codec_set: CodecSet, tensor_kind: str, x: Tensor, y: Tensor | None
    ) -> Floats:
        """Shape (2, blocks): encoding and decoding each block's output or its gradient."""
        passes = run_blocks(self._split_model, x, y)
        sent = [
            block.output if tensor_kind == "activations" else block.output_gradients
            for block in passes
        ]
        del passes

        def measure(tensors: Tensors) -> list[float]:
            coded, encode_s = self._timed(codec_set.encode, tensor_kind, tensors)
            return [encode_s, self._timed(codec_set.decode, tensor_kind, coded)[1]]

        return self._median(lambda: [measure(block) for block in sent]).T

    def update_coding(self, codec_set: CodecSet) -> Floats:
        """Shape (2, blocks): encoding and decoding an update to each block's weights."""
        olds, names = self._trainable(), self._split_model.trainable
        news = [{name: t + 0.01 * torch.randn_like(t) for name, t in old.items()} for old in olds]

        def measure(new: Tensors, old: Tensors) -> list[float]:
            (coded, _), encode_s = self._timed(codec_set.encode_update, new, old, names, {})
            return [encode_s, self._timed(codec_set.decode_update, coded, old, names)[1]]

        return self._median(lambda: list(map(measure, news, olds, strict=True))).T

    def _trainable(self) -> list[Tensors]:
        split_model = self._split_model
        return [
            {
                n: split_model.initial[n]
                for n in split_model.names([block])
                if n in split_model.trainable
            }
            for block in split_model.all_blocks
        ]

    def _timed(self, work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        self._evict_caches()
        self._stopwatch.take()
        with self._stopwatch:
            result = work(*arguments)
        return result, self._stopwatch.take()

    def _evict_caches(self) -> None:
        """Evict data from the CPU cache, as happens between a node's steps in a run."""
        self._eviction_buffer.add_(1)
        self._host.before_step()

    def _median(self, measure: Callable[[], Any], min_s: float = _MIN_S) -> Floats:
        """The median work over repeats of `measure`. The first repeat is a warm-up."""
        repeats: list[Floats] = []
        spent_s = 0.0
        while len(repeats) < 2 or (
            len(repeats) < _MAX_REPEATS
            and spent_s < (_ENOUGH_S if len(repeats) <= _MIN_REPEATS else min_s)
        ):
            began = time.thread_time()
            seconds = np.array(measure())
            self._host.after_step(time.thread_time() - began)
            spent_s += bool(repeats) * (time.thread_time() - began)
            repeats.append(seconds * self._host.flops_per_s)
        median: Floats = np.median(repeats[1:], axis=0)
        return median
