"""Two measures of what a matrix, with a row for each sample, gives away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeClassifierCV  # type: ignore[import-untyped]
from sklearn.metrics import pairwise_distances  # type: ignore[import-untyped]

from splitcore.arrays import Floats, Ints

Rows = NDArray[Any]

_PENALTIES = np.logspace(-4, 3, 15)


def distances(rows: Rows) -> Floats:
    """Euclidean. Token ids are only names, so they count as their one-hot codes would."""
    if rows.dtype.kind == "f":
        return np.asarray(pairwise_distances(rows.astype(np.float64)))
    return np.asarray(np.sqrt(2 * rows.shape[1] * pairwise_distances(rows, metric="hamming")))


def distance_correlation(one: Floats, other: Floats) -> float:
    """Of two matrices of distances: Székely and Rizzo's bias-corrected estimate of its square.

    The plain estimate tends to 1 as rows get longer, even for independent data. This one is then
    about 0, and so may be slightly negative.
    """
    a, b = _u_centred(one), _u_centred(other)
    scale = np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    return float(np.vdot(a, b) / scale) if scale else 0.0


def _u_centred(apart: Floats) -> Floats:
    n, sums = len(apart), apart.sum(axis=0)
    centred: Floats = apart - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(centred, 0)
    return centred


def labels_guessed(rows: Rows, labels: Ints, known: int) -> float:
    """The accuracy on the other rows of an attacker who knows the labels of the first few.

    It fits a ridge classifier to the rows' directions, since a gradient's length says mostly how
    well its sample is already learnt. The penalty is chosen on the known rows alone.
    """
    if len(np.unique(labels[:known])) == 1:
        return majority(labels, known)
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    directions = rows / np.where(lengths, lengths, 1)
    attacker = RidgeClassifierCV(_PENALTIES).fit(directions[:known], labels[:known])
    return float(attacker.score(directions[known:], labels[known:]))


def majority(labels: Ints, known: int) -> float:
    """The accuracy of the same attacker when it is sent nothing."""
    return float(np.mean(labels[known:] == np.bincount(labels[:known]).argmax()))
