"""The scores that a run reports. All follow from a model's correct predictions in each class."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from controller.backends.base import Scores
from splitcore.arrays import Ints
from splitcore.data.dataset import IGNORED, Dataset
from splitcore.errors import SplitbedError


class Metrics:
    """Accuracy, balanced accuracy and accuracy on each device's own classes, for one test set."""

    def __init__(self, dataset: Dataset, rows: Sequence[Ints], ignored: Sequence[int] = ()) -> None:
        """The `ignored` labels count toward no score."""
        self._labels, self._classes = dataset.test.y, dataset.classes
        self._ignored = [IGNORED, *ignored]
        self._totals = self._count(self._labels)
        if not self._totals.any():
            raise SplitbedError("data: the loss ignores every label of the test set")
        self._tested = np.flatnonzero(self._totals)
        held = [self._count(dataset.train.y[own]) for own in rows]
        self._own_classes = [np.flatnonzero(counts) for counts in held]
        self._majority = int(np.sum(held, axis=0).argmax())

    def hits(self, predictions: Ints) -> Ints:
        """The number of correct predictions by class, shape (classes,)."""
        return self._count(self._labels[predictions == self._labels])

    def scores(self, models: Sequence[Ints], by_device: Mapping[int, Ints]) -> Scores:
        """Mean scores from `hits`: of each model, and of the model that each device uses."""
        totals, tested = self._totals, self._tested
        devices = {
            f"device-{device}": {
                "accuracy": self._accuracy(hits, tested),
                "own_classes_accuracy": self._accuracy(hits, self._own_classes[device]),
            }
            for device, hits in by_device.items()
        }
        return {
            "accuracy": _mean(self._accuracy(hits, tested) for hits in models),
            "balanced_accuracy": _mean((hits[tested] / totals[tested]).mean() for hits in models),
            "own_classes_accuracy": _mean(own["own_classes_accuracy"] for own in devices.values()),
            "majority_accuracy": float(totals[self._majority] / totals.sum()),
            "majority_balanced_accuracy": float(self._majority in tested) / len(tested),
            "scores_by_device": devices,
        }

    def _accuracy(self, hits: Ints, classes: Ints) -> float | None:
        total = self._totals[classes].sum()
        return float(hits[classes].sum() / total) if total else None

    def _count(self, labels: Ints) -> Ints:
        return np.bincount(labels[~np.isin(labels, self._ignored)], minlength=self._classes)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [float(value) for value in values if value is not None]
    return statistics.mean(known) if known else None
