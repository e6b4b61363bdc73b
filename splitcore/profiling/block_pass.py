"""One training pass with each block as a stage of its own, so that each can be timed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from splitcore.learning.split_model import SplitModel
from splitcore.learning.stage import Stage, Tensors


class BlockPass(NamedTuple):
    """One block's times, output and output gradients. The last block's times include the loss."""

    forward_s: float
    backward_s: float
    output: Tensors
    output_gradients: Tensors


def run_blocks(
    split_model: SplitModel,
    x: Tensor,
    y: Tensor | None,
    before_each: Callable[[], None] = lambda: None,
) -> list[BlockPass]:
    """Run each block forward and backward. If `y` is None, no loss is computed."""
    stages, forward, outputs = [], [], []
    value, last = {"": x.clone()}, split_model.all_blocks[-1]
    (read := split_model.processor.stopwatch.take)()

    def with_loss(scores: Tensors) -> Tensors:
        outputs.append(_leaves(scores))
        given = scores[""] if "" in scores else tuple(scores.values())
        return scores if y is None else {"": split_model.loss(given, y)}

    for block in split_model.all_blocks:
        stages.append(stage := Stage(split_model))
        stage.load_weights(split_model.select(split_model.initial, [block]))
        before_each()
        value = stage.forward([block], value, 0, with_loss if block == last else dict)
        forward.append(read())
        value = _leaves(value)
        if block != last:
            outputs.append(value)

    passes: list[BlockPass] = []
    gradients = {name: torch.ones_like(t) for name, t in value.items() if t.requires_grad}
    for stage, reading, output in reversed(list(zip(stages, forward, outputs, strict=True))):
        before_each()
        given, gradients = gradients, stage.backward(gradients)
        passes.append(BlockPass(reading, read(), output, given))
    return passes[::-1]


def _leaves(value: Tensors) -> Tensors:
    return {name: t.detach().requires_grad_(t.requires_grad) for name, t in value.items()}
