"""Weighted means of weights, tensor by tensor, over whoever holds that tensor."""

from collections.abc import Iterable

import torch
from torch import Tensor

from splitcore.errors import SplitbedError
from splitcore.learning.split_model import Weights
from splitcore.learning.state.encoding import is_encoded, mean_of_encoded

WeightedTensors = dict[str, tuple[Tensor, float]]
"""Each tensor with its mass: the number of samples that stand behind it."""


def with_weight(weights: Weights, mass: float) -> WeightedTensors:
    return {name: (tensor, mass) for name, tensor in weights.items()}


def drop_weight(weights: WeightedTensors) -> Weights:
    return {name: tensor for name, (tensor, _) in weights.items()}


def weighted_mean(contributions: Iterable[WeightedTensors]) -> WeightedTensors:
    """Reduced in the order given, so that equal inputs give equal bits on every node."""
    copies: dict[str, list[tuple[Tensor, float]]] = {}
    for contribution in contributions:
        for name, (tensor, mass) in contribution.items():
            if mass > 0:
                copies.setdefault(name, []).append((tensor, mass))
    return {name: _mean(name, each) for name, each in copies.items()}


def _mean(name: str, copies: list[tuple[Tensor, float]]) -> tuple[Tensor, float]:
    (first, total), *others = copies
    # Frozen weights and constant buffers, masks of -inf among them, come through untouched.
    if all(tensor.is_set_to(first) or torch.equal(first, tensor) for tensor, _ in others):
        return first, total + sum(mass for _, mass in others)
    if is_encoded(name):
        return mean_of_encoded(copies), sum(mass for _, mass in copies)
    # An observer's buffer is empty until its first pass.
    (first, total), *others = [copy for copy in copies if copy[0].numel()]
    if any(tensor.shape != first.shape for tensor, _ in others):
        raise SplitbedError(f"model: {name} has no mean, since its shape differs between devices")
    counts = not (first.is_floating_point() or first.is_complex())
    precision = torch.float64 if counts else torch.promote_types(first.dtype, torch.float32)
    running = first.to(precision, copy=True)
    for tensor, mass in others:
        total += mass
        running.lerp_(tensor.to(precision), mass / total)
    return (running.round() if counts else running).to(first.dtype), total
