"""Which items of its dataset a DataLoader reads, and how often.

Devices draw their own batches from their shards, so a sampler's order and batches are not kept.
A sampler that favours some items is kept by repeating those items in proportion.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, WeightedRandomSampler

from splitcore.arrays import Floats

_EPOCHS = 64
"""The number of epochs drawn to estimate the frequencies of a user's random sampler."""
_MAX_GROWTH = 32
"""Repeats make a training set at most about this many times larger."""


def sampled_keys(loader: DataLoader[Any], *, training: bool) -> list[Any]:
    """The sampled dataset keys in ascending order, with repeats. A test set uses one epoch."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
    if training and type(sampler) is RandomSampler:
        return list(range(len(sampler.data_source)))
    if training and type(sampler) is WeightedRandomSampler:
        weights = sampler.weights.numpy(force=True)
        keys = np.flatnonzero(weights)
        if not sampler.replacement and sampler.num_samples >= len(keys):
            return list(map(int, keys))
        weights = weights[keys]
        return _repeated(keys.tolist(), weights / max(weights.min(), weights.mean() / _MAX_GROWTH))

    dataset: Any = loader.dataset
    most = _EPOCHS * len(dataset) if hasattr(dataset, "__len__") else 10**7
    counts = Counter(itertools.islice(_flattened(sampler), most))
    endless = counts.total() == most
    if not endless and (
        not training or counts == Counter(itertools.islice(_flattened(sampler), most))
    ):
        return sorted(counts.elements())
    if not training:
        return sorted(counts)
    for _ in range(0 if endless else _EPOCHS - 1):
        counts.update(itertools.islice(_flattened(sampler), most))
    seen = np.array([count for _, count in sorted(counts.items())], float)
    return _repeated(sorted(counts), np.maximum(seen / np.quantile(seen, 0.25), 1))


def indexes_by_batch(loader: DataLoader[Any]) -> bool:
    """Whether the dataset is handed a list of indices, and returns a whole batch."""
    return loader.batch_sampler is None and isinstance(next(iter(loader.sampler), None), list)


def _flattened(sampler: Any) -> Iterator[Any]:
    for drawn in sampler:
        key = drawn.tolist() if isinstance(drawn, torch.Tensor | np.ndarray | np.generic) else drawn
        if isinstance(key, list | range):
            yield from _flattened(key)
        else:
            yield key


def _repeated(keys: list[Any], copies: Floats) -> list[Any]:
    """Repeat each key `copies` times. Fractions carry over, so each class keeps its proportion."""
    order = np.argsort(copies, kind="stable")
    whole = np.empty(len(keys), int)
    whole[order] = np.diff(np.floor(copies[order].cumsum() + 0.5), prepend=0)
    return [key for key, count in zip(keys, whole, strict=True) for _ in range(count)]
