"""Fitting the cost of each kind of operator to measured seconds.

Costs are arrays by direction (forward, backward), kind of operator and quantity (calls, FLOPs,
bytes), and a measurement's counts have the same axes. The fit minimises the squared log error.
Each cost's logarithm has a Gaussian prior, so a poorly constrained cost stays plausible.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from splitcore.arrays import Floats
from splitcore.config.hardware import OPERATOR_KINDS, OperatorCost, OperatorKind

SHAPE = 2, len(OPERATOR_KINDS), 3
_WITH_FLOPS = "matmul", "attention", "convolution", "pointwise", "depthwise"
_NOISE = 0.07
"""The standard deviation of a measurement's logarithm. Much larger errors are penalised
linearly."""


class Prior(NamedTuple):
    """Prior costs, and the standard deviations of three log-normal factors that multiply them."""

    costs: Floats
    shared: ArrayLike
    """By quantity, for the factor that all kinds of operator share."""
    by_kind: ArrayLike
    """By quantity, or by kind and quantity, for the factor that both directions share."""
    by_direction: ArrayLike
    """Same axes as `by_kind`, for the factor of a single direction."""


def uniform_costs(per_call: float, per_flop: float, per_byte: float) -> Floats:
    kinds = [(per_call, per_flop * (kind in _WITH_FLOPS), per_byte) for kind in OPERATOR_KINDS]
    return np.array([kinds, kinds])


def as_array(counts: Mapping[OperatorKind, Sequence[float] | Floats]) -> Floats:
    """One direction's counts, by kind and quantity."""
    return np.array([counts.get(kind, (0, 0, 0)) for kind in OPERATOR_KINDS], float)


def as_mapping(costs: Floats) -> dict[OperatorKind, OperatorCost]:
    """One direction's costs, to four digits."""
    rows = ([float(f"{cost:.4g}") for cost in row] for row in costs)
    return {kind: OperatorCost(*row) for kind, row in zip(OPERATOR_KINDS, rows, strict=True)}


def fit_costs(counts: Floats, seconds: Floats, prior: Prior) -> Floats:
    """Fit costs of shape SHAPE to `counts` (measurements, *SHAPE) and `seconds` (measurements,)."""
    shared, by_kind, by_direction = (
        np.diag(np.broadcast_to(each, shape).ravel())
        for each, shape in zip(prior[1:], (SHAPE[2:], SHAPE[1:], SHAPE), strict=True)
    )
    factors = np.hstack(
        [np.tile(shared, (2 * SHAPE[1], 1)), np.tile(by_kind, (2, 1)), by_direction]
    )
    shares = (counts * prior.costs).reshape(len(counts), -1) / seconds[:, None]

    def objective(normals: Floats) -> tuple[float, Floats]:
        terms = shares * np.exp(factors @ normals)
        errors = np.log(totals := terms.sum(axis=1)) / _NOISE
        # The pseudo-Huber loss, and its gradient through each term's share of its total.
        roots = np.sqrt(1 + (errors / 2) ** 2)
        gradient = (errors / roots / _NOISE / totals) @ terms @ factors + normals
        return float(4 * (roots - 1).sum() + normals @ normals / 2), gradient

    found = scipy.optimize.minimize(objective, np.zeros(factors.shape[1]), jac=True, method="BFGS")
    costs: Floats = prior.costs * np.exp(factors @ found.x).reshape(SHAPE)
    return costs
