"""Confidence intervals for a mean over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from splitcore.arrays import Floats


class Interval(NamedTuple):
    """A mean, and the bounds of its 95% confidence interval."""

    mean: Floats
    low: Floats
    high: Floats


def interval(trials: ArrayLike) -> Interval:
    """Student's 95% interval for the mean over the first axis. With one trial, bounds are NaN."""
    values = np.asarray(trials, dtype=np.float64)
    mean, count = values.mean(axis=0), len(values)
    if count == 1:
        return Interval(mean, mean * np.nan, mean * np.nan)
    half = stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(count)
    return Interval(mean, mean - half, mean + half)
