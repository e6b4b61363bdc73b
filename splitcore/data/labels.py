"""Renumbers classes from 0 in data whose labels start elsewhere, such as at 1."""

from dataclasses import replace

import numpy as np

from splitcore.arrays import Ints
from splitcore.data.dataset import Array, Dataset, Samples
from splitcore.errors import SplitbedError


def numbered_from_zero(dataset: Dataset) -> Dataset:
    """If no sample has the label 0, the labels in ascending order become classes 0, 1, 2...

    Labels of tokens are ids in a vocabulary, and stay as they are.
    """
    if dataset.class_names or dataset.train.y.ndim > 1:
        return dataset
    labels = np.union1d(dataset.train.y, dataset.test.y)
    if labels[0] <= 0 or len(labels) < 2:
        return dataset
    note = (
        f"class 0, which no sample has; labels {labels[0]} to {labels[-1]} are the model's outputs "
        f"0 to {len(labels) - 1}"
    )
    return replace(
        dataset,
        train=_renumbered(dataset.train, labels),
        test=_renumbered(dataset.test, labels),
        class_names=tuple(map(str, labels)),
        notes=(*dataset.notes, note),
        digest=f"{dataset.digest} from 0",
        with_original_labels=dataset,
    )


def for_outputs(dataset: Dataset, outputs: int) -> Dataset:
    """The dataset with its original labels, if the model has an output for the highest one."""
    given = dataset.with_original_labels
    return given if given is not None and outputs >= given.classes else dataset


def _renumbered(samples: Samples, labels: Ints) -> Samples:
    def draw(rows: Ints, seed: int) -> tuple[Array, Ints]:
        assert samples.draw is not None
        x, y = samples.draw(rows, seed)
        if len(new := np.setdiff1d(y, labels)):
            raise SplitbedError(f"data: label {new[0]} was drawn, but no sample had it at first")
        return x, np.searchsorted(labels, y)

    return Samples(samples.x, np.searchsorted(labels, samples.y), draw if samples.draw else None)
