"""Two leakage measures on a (samples, features) matrix: distance correlation and a label attack."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeClassifierCV  # type: ignore[import-untyped]
from sklearn.metrics import pairwise_distances  # type: ignore[import-untyped]

from splitcore.arrays import Floats, Ints

Rows = NDArray[Any]

_PENALTIES = np.logspace(-4, 3, 15)


def distances(rows: Rows) -> Floats:
    """Euclidean distances, shape (samples, samples). Token ids are treated as one-hot vectors."""
    if rows.dtype.kind == "f":
        return np.asarray(pairwise_distances(rows.astype(np.float64)))
    return np.asarray(np.sqrt(2 * rows.shape[1] * pairwise_distances(rows, metric="hamming")))


def distance_correlation(one: Floats, other: Floats) -> float:
    """Székely and Rizzo's bias-corrected squared distance correlation of two distance matrices.

    The uncorrected estimate tends to 1 as the dimension grows, even for independent data. This
    estimate is then about 0, and so may be slightly negative.
    """
    a, b = _u_centred(one), _u_centred(other)
    scale = np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    return float(np.vdot(a, b) / scale) if scale else 0.0


def _u_centred(distance: Floats) -> Floats:
    n, sums = len(distance), distance.sum(axis=0)
    centred: Floats = distance - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(centred, 0)
    return centred


def labels_guessed(rows: Rows, labels: Ints, known: int) -> float:
    """The accuracy, on the other rows, of an attacker who knows the first `known` rows' labels.

    The attacker fits a ridge classifier to unit-length rows, since a gradient's norm mostly shows
    how well its sample is already learnt. The penalty is chosen on the known rows alone.
    """
    if len(np.unique(labels[:known])) == 1:
        return majority(labels, known)
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    directions = rows / np.where(lengths, lengths, 1)
    attacker = RidgeClassifierCV(_PENALTIES).fit(directions[:known], labels[:known])
    return float(attacker.score(directions[known:], labels[known:]))


def majority(labels: Ints, known: int) -> float:
    """The accuracy of an attacker who always guesses the most common known label."""
    return float(np.mean(labels[known:] == np.bincount(labels[:known]).argmax()))
