"""Cutting the training set into shards, once for the whole run."""

import numpy as np

from splitcore.arrays import Floats, Ints
from splitcore.config.data import DataConfig
from splitcore.errors import SplitbedError
from splitcore.seeds import Purpose, generator

LEAST = 2
"""No draw leaves a shard smaller than this if the data suffices: BatchNorm cannot train on one."""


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
        shards = _divided(order, weights)
    else:
        by_class = [order[labels[order] == label] for label in draws.permutation(np.unique(labels))]
        if data.partition == "labels":
            shards = _by_labels(by_class, data, weights)
        elif sizes:
            shards = _by_mixtures(by_class, data.alpha, sizes, draws)
        else:
            mixes = draws.dirichlet(data.alpha * weights / weights.mean(), len(by_class))
            shards = list(
                map(np.concatenate, zip(*map(_divided, by_class, mixes, strict=True), strict=True))
            )
    if not sizes and data.partition != "labels":
        _top_up(shards, min(LEAST, len(labels) // count))
    for shard, wanted in zip(shards, sizes or [1] * count, strict=True):
        if len(shard) < wanted:
            raise SplitbedError(
                f"data: a shard needs {wanted} samples, and its classes have {len(shard)} left for "
                "it; ask for fewer or smaller shards"
            )
    return [np.sort(shard[: sizes[i]] if sizes else shard) for i, shard in enumerate(shards)]


def _divided(rows: Ints, weights: Floats) -> list[Ints]:
    """In proportion. What rounding leaves over goes to the largest remainders."""
    exact = len(rows) * weights / weights.sum()
    sizes = np.floor(exact + 1e-9).astype(int)
    sizes[np.argsort(sizes - exact, kind="stable")[: len(rows) - sizes.sum()]] += 1
    return np.split(rows, sizes.cumsum()[:-1])


def _top_up(shards: list[Ints], least: int) -> None:
    sizes = np.array([len(shard) for shard in shards])
    for poor in np.flatnonzero(sizes < least):
        while sizes[poor] < least:
            rich = sizes.argmax()
            shards[poor], shards[rich] = (
                np.append(shards[poor], shards[rich][-1]),
                shards[rich][:-1],
            )
            sizes[[poor, rich]] += 1, -1


def _by_labels(by_class: list[Ints], data: DataConfig, weights: Floats) -> list[Ints]:
    """Deal the classes round the shards, and divide each class among those that hold it."""
    each, count = data.labels_per_device, len(weights)
    if each > len(by_class):
        raise SplitbedError(
            f"data.labels_per_device is {each}, but the data has only {len(by_class)} classes"
        )
    if each * count < len(by_class) and not data.stated_sizes(count):
        raise SplitbedError(
            f"data: {count} shards of {each} labels cannot cover {len(by_class)} classes; raise "
            "labels_per_device or shards, or set samples_per_device to use part of the data"
        )
    pieces: list[list[Ints]] = [[] for _ in range(count)]
    for position, rows in enumerate(by_class[: each * count]):
        holders = [seat // each for seat in range(position, each * count, len(by_class))]
        divided = _divided(rows, weights[holders])
        _top_up(divided, min(1, len(rows) // len(holders)))
        for holder, piece in zip(holders, divided, strict=True):
            pieces[holder].append(piece)
    return [_interleaved(shard) for shard in pieces]


def _interleaved(pieces: list[Ints]) -> Ints:
    """One from each class in turn, so that a trimmed shard keeps all of its labels."""
    ranks = np.concatenate([np.arange(len(piece)) for piece in pieces])
    return np.concatenate(pieces)[np.argsort(ranks, kind="stable")]


def _by_mixtures(
    by_class: list[Ints], alpha: float, sizes: list[int], draws: np.random.Generator
) -> list[Ints]:
    """Each shard draws its own mix of the classes, and draws again if one of them runs out."""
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
