"""Partitions the training set into shards, once for the whole run."""

import numpy as np

from splitcore.arrays import Floats, Ints
from splitcore.config.data import DataConfig
from splitcore.errors import SplitbedError
from splitcore.seeds import Purpose, generator

MIN_SHARD_SIZE = 2
"""The minimum size of a random shard, data permitting. BatchNorm cannot train on one sample."""


def partition(labels: Ints, data: DataConfig, count: int, seed: int) -> list[Ints]:
    """The rows of each shard. Together they cover the set, unless their sizes are stated."""
    sizes = data.stated_sizes(count)
    if (needed := sum(sizes) if sizes else count) > len(labels):
        raise SplitbedError(
            f"data: {count} shards need {needed} samples, and there are {len(labels)}; ask for "
            "fewer or smaller shards"
        )
    if data.partition != "iid" and labels.ndim > 1:
        raise SplitbedError(f"data.partition: {data.partition} needs one label for each sample")
    draws = generator(seed, Purpose.PARTITION)
    order = draws.permutation(len(labels))
    weights = np.ones(count)
    if sizes or data.imbalance:
        weights = np.array(sizes, float) if sizes else draws.lognormal(0, data.imbalance, count)

    if data.partition == "iid":
        shards = _split_in_proportion(order, weights)
    else:
        by_class = [order[labels[order] == label] for label in draws.permutation(np.unique(labels))]
        if data.partition == "labels":
            shards = _by_labels(by_class, data, weights)
        elif sizes:
            shards = _by_mixtures(by_class, data.alpha, sizes, draws)
        else:
            mixes = draws.dirichlet(data.alpha * weights / weights.mean(), len(by_class))
            shards = list(
                map(
                    np.concatenate,
                    zip(*map(_split_in_proportion, by_class, mixes, strict=True), strict=True),
                )
            )
    if not sizes and data.partition != "labels":
        _top_up(shards, min(MIN_SHARD_SIZE, len(labels) // count))
    for shard, wanted in zip(shards, sizes or [1] * count, strict=True):
        if len(shard) < wanted:
            raise SplitbedError(
                f"data: a shard needs {wanted} samples, and its classes have {len(shard)} left for "
                "it; ask for fewer or smaller shards"
            )
    return [np.sort(shard[: sizes[i]] if sizes else shard) for i, shard in enumerate(shards)]


def _split_in_proportion(rows: Ints, weights: Floats) -> list[Ints]:
    """Split `rows` in proportion to `weights`, rounding by the largest remainder method."""
    exact = len(rows) * weights / weights.sum()
    sizes = np.floor(exact + 1e-9).astype(int)
    sizes[np.argsort(sizes - exact, kind="stable")[: len(rows) - sizes.sum()]] += 1
    return np.split(rows, sizes.cumsum()[:-1])


def _top_up(shards: list[Ints], least: int) -> None:
    """Move rows from the largest shard until every shard has at least `least`."""
    sizes = np.array([len(shard) for shard in shards])
    for short_shard in np.flatnonzero(sizes < least):
        while sizes[short_shard] < least:
            largest = sizes.argmax()
            shards[short_shard] = np.append(shards[short_shard], shards[largest][-1])
            shards[largest] = shards[largest][:-1]
            sizes[[short_shard, largest]] += 1, -1


def _by_labels(by_class: list[Ints], data: DataConfig, weights: Floats) -> list[Ints]:
    """Assign classes to shards round-robin, and divide each class among the shards that have it."""
    per_shard, count = data.labels_per_device, len(weights)
    if per_shard > len(by_class):
        raise SplitbedError(
            f"data.labels_per_device is {per_shard}, but the data has only {len(by_class)} classes"
        )
    if per_shard * count < len(by_class) and not data.stated_sizes(count):
        raise SplitbedError(
            f"data: {count} shards of {per_shard} labels cannot cover {len(by_class)} classes; "
            "raise labels_per_device or shards, or set samples_per_device to use part of the data"
        )
    pieces: list[list[Ints]] = [[] for _ in range(count)]
    for position, rows in enumerate(by_class[: per_shard * count]):
        holders = [slot // per_shard for slot in range(position, per_shard * count, len(by_class))]
        divided = _split_in_proportion(rows, weights[holders])
        _top_up(divided, min(1, len(rows) // len(holders)))
        for holder, piece in zip(holders, divided, strict=True):
            pieces[holder].append(piece)
    return [_interleaved(shard) for shard in pieces]


def _interleaved(pieces: list[Ints]) -> Ints:
    """Take one row from each class in turn, so that a truncated shard keeps all its labels."""
    ranks = np.concatenate([np.arange(len(piece)) for piece in pieces])
    return np.concatenate(pieces)[np.argsort(ranks, kind="stable")]


def _by_mixtures(
    by_class: list[Ints], alpha: float, sizes: list[int], draws: np.random.Generator
) -> list[Ints]:
    """Draw each shard's class mix from a Dirichlet, and redraw if a class runs out."""
    left, shards = np.array([len(rows) for rows in by_class]), []
    for size in sizes:
        taken = np.zeros_like(left)
        while short := size - taken.sum():
            open_classes = np.flatnonzero(left > taken)
            mix = draws.dirichlet(np.full(len(open_classes), alpha))
            taken[open_classes] += draws.multinomial(short, mix)
            taken = np.minimum(taken, left)
        spans = zip(by_class, left - taken, left, strict=True)
        shards.append(np.concatenate([rows[start:end] for rows, start, end in spans]))
        left -= taken
    return shards
