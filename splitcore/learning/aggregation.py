"""Federated averaging (FedAvg): each tensor's mean over the nodes that hold it, weighted by
samples."""

from collections.abc import Iterable

import torch
from torch import Tensor

from splitcore.errors import SplitbedError
from splitcore.learning.split_model import Weights
from splitcore.learning.state.encoding import is_encoded, mean_of_encoded

WeightedTensors = dict[str, tuple[Tensor, float]]
"""By name: a tensor, and the number of samples that it was trained on."""


def with_weight(weights: Weights, num_samples: float) -> WeightedTensors:
    return {name: (tensor, num_samples) for name, tensor in weights.items()}


def drop_weight(weights: WeightedTensors) -> Weights:
    return {name: tensor for name, (tensor, _) in weights.items()}


def weighted_mean(contributions: Iterable[WeightedTensors]) -> WeightedTensors:
    """The FedAvg mean of each tensor, with its total number of samples.

    Contributions are summed in the order given, so equal inputs give equal bits on every node.
    """
    copies: dict[str, list[tuple[Tensor, float]]] = {}
    for contribution in contributions:
        for name, (tensor, num_samples) in contribution.items():
            if num_samples > 0:
                copies.setdefault(name, []).append((tensor, num_samples))
    return {name: _mean(name, versions) for name, versions in copies.items()}


def _mean(name: str, copies: list[tuple[Tensor, float]]) -> tuple[Tensor, float]:
    (first, total), *others = copies
    # Identical copies, such as frozen weights and masks of -inf, are returned unchanged.
    if all(tensor.is_set_to(first) or torch.equal(first, tensor) for tensor, _ in others):
        return first, total + sum(num_samples for _, num_samples in others)
    if is_encoded(name):
        return mean_of_encoded(copies), sum(num_samples for _, num_samples in copies)
    # A quantization observer's buffer is empty until its first forward pass.
    (first, total), *others = [copy for copy in copies if copy[0].numel()]
    if any(tensor.shape != first.shape for tensor, _ in others):
        raise SplitbedError(f"model: {name} cannot be averaged: its shape differs between devices")
    is_integer = not (first.is_floating_point() or first.is_complex())
    precision = torch.float64 if is_integer else torch.promote_types(first.dtype, torch.float32)
    running = first.to(precision, copy=True)
    for tensor, num_samples in others:
        total += num_samples
        running.lerp_(tensor.to(precision), num_samples / total)
    return (running.round() if is_integer else running).to(first.dtype), total
