"""Counting each block's operators and memory, on two tiny batches.

Every count is affine in the batch size, so two sizes determine it for all.
"""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splitcore.arrays import Floats
from splitcore.errors import SplitbedError
from splitcore.learning.split_model import SplitModel, Value
from splitcore.learning.stage import named
from splitcore.profiling.live_tensors import LiveTensors
from splitcore.profiling.operator_counts import OperatorCounter
from splitcore.schedule.profile import Affine, OperatorCount

SIZES = 2, 3
"""The two batch sizes. BatchNorm cannot train on one sample."""
_PEAK_SIZES = 1, 8, 64, 4096
"""The operator at which memory peaks depends on the batch size. Keep the peaks at these sizes."""


def count_blocks(split_model: SplitModel, x: Tensor, y: Tensor | None) -> list[dict[str, Any]]:
    """For each block, the fields of a `Block` that are counted. `x` has at least three samples."""
    few, more = (_count(split_model, x[:n], None if y is None else y[:n]) for n in SIZES)
    blocks = []
    for small, large in zip(few, more, strict=True):
        block: dict[str, Any] = {
            key: large[key] / SIZES[1] for key in ("output_bytes", "gradient_bytes")
        }
        for direction in "forward", "backward":
            block[f"{direction}_operators"] = {
                kind: OperatorCount(
                    *map(_affine, small[direction].get(kind, count), count, strict=True)
                )
                for kind, count in large[direction].items()
            }
            block[f"{direction}_flops"] = (
                sum(count[1] for count in large[direction].values()) / SIZES[1]
            )
        block["saved_bytes"] = _affine(small["saved"], large["saved"])
        block["temporary_bytes"] = _peaks(small["temporary"], large["temporary"])
        blocks.append(block)
    return blocks


def _affine(small: float, large: float) -> Affine:
    """The line through the counts at the two SIZES."""
    slope = float(large - small) / (SIZES[1] - SIZES[0])
    return Affine(float(small) - SIZES[0] * slope, slope)


def _peaks(small: Sequence[float], large: Sequence[float]) -> list[Affine]:
    if len(small) != len(large):  # the model runs other operators on another batch
        small, large = [max(small)], [max(large)]
    lines = list(map(_affine, small, large, strict=True))
    return sorted({max(lines, key=lambda line: line.at(size)) for size in _PEAK_SIZES})


class _Position:
    """A callable that returns the direction and the block of the operator now running."""

    def __init__(self) -> None:
        self._first_nodes: list[int] = []
        """By block: the sequence number of the first autograd node that it made."""
        self._now = "forward", 0

    def begin(self, direction: str, block: int) -> None:
        self._now = direction, block
        if direction == "forward":
            self._first_nodes.append(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]

    def __call__(self) -> tuple[str, int]:
        node: Any = torch._C._current_autograd_node()
        if node is not None and not node.name().endswith("AccumulateGrad"):
            # A node recreated by a checkpointed block has a higher number than the block's own
            # nodes.
            block = bisect.bisect_right(self._first_nodes, node._sequence_nr())
            self._now = "backward", max(min(block, self._now[1]), 1)
        return self._now


def _count(split_model: SplitModel, x: Tensor, y: Tensor | None) -> list[dict[str, Any]]:
    """Count in one uncut training pass, so that tensors are freed as in an ordinary loop."""
    weights = split_model.working_copy(split_model.initial)
    position, blocks = _Position(), list[dict[str, Any]]()
    counter, tracker = OperatorCounter(position), LiveTensors(position)
    value: Value = x.clone()
    # oneDNN's fused LSTM would hide its matrix products.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), counter, tracker:
        for block in split_model.all_blocks:
            position.begin("forward", block)
            value = split_model.forward([block], weights, value, seed=0)
            blocks.append(_sizes(value, block))
        loss = (
            sum(t.sum() for t in named(value).values()) if y is None else split_model.loss(value, y)
        )
        saved = _alive_bytes(tracker, "forward", len(blocks))
        position.begin("backward", len(blocks))
        if isinstance(loss, Tensor) and loss.requires_grad:
            with split_model.using(split_model.all_blocks, weights):
                torch.autograd.backward(loss)

    gradients = _alive_bytes(tracker, "backward", len(blocks))
    later_gradients, saved_so_far = gradients.sum() - gradients.cumsum(), saved.cumsum()
    for block, counts in enumerate(blocks, 1):
        counts |= {
            direction: counter.counts[direction, block] for direction in ("forward", "backward")
        }
        counts |= {"saved": saved[block - 1], "temporary": [0.0]}
    for (direction, block), total in tracker.history:
        held = saved_so_far[block - 1] + (direction == "backward") * later_gradients[block - 1]
        blocks[block - 1]["temporary"].append(total - held)
    return blocks


def _sizes(value: Value, block: int) -> dict[str, Any]:
    tensors = named(value).values()
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise SplitbedError(f"model: block {block} must return a tensor or a tuple of tensors")
    return {
        "output_bytes": sum(t.nbytes for t in tensors),
        "gradient_bytes": sum(t.nbytes for t in tensors if t.requires_grad),
    }


def _alive_bytes(tracker: LiveTensors, direction: str, length: int) -> Floats:
    """For each block, the live bytes that it allocated in this direction."""
    sizes = np.zeros(length)
    for (allocated_in, block), size in tracker.alive.values():
        sizes[block - 1] += size * (allocated_in == direction)
    return sizes
