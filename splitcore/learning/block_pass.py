"""One training pass with each block as a stage of its own, so that each can be timed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from splitcore.learning.network import Network
from splitcore.learning.part import Part, Tensors


class BlockPass(NamedTuple):
    """One block's share of the pass. The last block's times include the loss."""

    forward_s: float
    backward_s: float
    output: Tensors
    output_gradients: Tensors


def run_blocks(
    network: Network,
    x: Tensor,
    y: Tensor | None,
    before_each: Callable[[], None] = lambda: None,
) -> list[BlockPass]:
    """With no labels there is no loss."""
    parts, forward, outputs = [], [], []
    value, last = {"": x.clone()}, network.all_blocks[-1]
    (read := network.processor.stopwatch.take)()

    def with_loss(scores: Tensors) -> Tensors:
        outputs.append(_leaves(scores))
        given = scores[""] if "" in scores else tuple(scores.values())
        return scores if y is None else {"": network.loss(given, y)}

    for block in network.all_blocks:
        parts.append(part := Part(network))
        part.adopt(network.select(network.initial, [block]))
        before_each()
        value = part.forward([block], value, 0, with_loss if block == last else dict)
        forward.append(read())
        value = _leaves(value)
        if block != last:
            outputs.append(value)

    passes: list[BlockPass] = []
    gradients = {name: torch.ones_like(t) for name, t in value.items() if t.requires_grad}
    for part, reading, output in reversed(list(zip(parts, forward, outputs, strict=True))):
        before_each()
        given, gradients = gradients, part.backward(gradients)
        passes.append(BlockPass(reading, read(), output, given))
    return passes[::-1]


def _leaves(value: Tensors) -> Tensors:
    return {name: t.detach().requires_grad_(t.requires_grad) for name, t in value.items()}
