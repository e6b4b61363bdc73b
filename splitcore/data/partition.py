"""Cutting the training set into shards, once for the whole run."""

import numpy as np

from splitcore.errors import SplitbedError
from splitcore.scenario import Data
from splitcore.seeds import Purpose, generator
from splitcore.world import Ints


def partition(labels: Ints, data: Data, count: int, seed: int) -> list[Ints]:
    """The rows of each shard. Together they cover the set, unless samples_per_device trims them."""
    if count > len(labels):
        raise SplitbedError(
            f"data: {len(labels)} samples cannot fill {count} shards; lower data.shards"
        )
    draws = generator(seed, Purpose.PARTITION)
    order = draws.permutation(len(labels))
    if data.partition == "labels":
        shards = _by_labels(order, labels, data, count, draws)
    else:
        shards = np.array_split(order, count)
    wanted, smallest = data.samples_per_device, min(len(shard) for shard in shards)
    if smallest < (wanted or 1):
        raise SplitbedError(
            f"data: cut into {count} shards, the smallest has {smallest} samples, and it needs "
            f"{wanted or 1}; lower data.shards or data.samples_per_device"
        )
    return [np.sort(shard[:wanted]) for shard in shards]


def _by_labels(
    order: Ints, labels: Ints, data: Data, count: int, draws: np.random.Generator
) -> list[Ints]:
    """Deal the classes round the shards, and divide each class evenly among those that hold it."""
    classes, each = draws.permutation(np.unique(labels)), data.labels_per_device
    if each > len(classes):
        raise SplitbedError(
            f"data.labels_per_device is {each}, but the data has only {len(classes)} classes"
        )
    if each * count < len(classes) and data.samples_per_device is None:
        raise SplitbedError(
            f"data: {count} shards of {each} labels cannot cover {len(classes)} classes; raise "
            "labels_per_device or shards, or set samples_per_device to use part of the data"
        )
    pieces: list[list[Ints]] = [[] for _ in range(count)]
    shuffled = labels[order]
    for position, label in enumerate(classes[: each * count]):
        holders = [seat // each for seat in range(position, each * count, len(classes))]
        for holder, piece in zip(
            holders, np.array_split(order[shuffled == label], len(holders)), strict=True
        ):
            pieces[holder].append(piece)
    return [_interleaved(shard) for shard in pieces]


def _interleaved(pieces: list[Ints]) -> Ints:
    """One from each class in turn, so that a trimmed shard keeps all of its labels."""
    ranks = np.concatenate([np.arange(len(piece)) for piece in pieces])
    return np.concatenate(pieces)[np.argsort(ranks, kind="stable")]
