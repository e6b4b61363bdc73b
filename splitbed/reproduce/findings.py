"""What a reproduction finds: curves with their intervals, and claims with computed verdicts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from splitbed.sweeps.intervals import interval
from splitcore.arrays import Floats

Verdict = Literal["holds", "fails", "unclear"]


def above_zero(trials: ArrayLike) -> Verdict:
    """Test whether paired differences, one per trial, have a mean above 0 at 95% confidence."""
    _, low, high = interval(trials)
    return "holds" if low > 0 else "fails" if high <= 0 else "unclear"


def clears(difference: float, margin: float) -> Verdict:
    """Test whether one difference is above 0, given that chance alone could reach `margin`."""
    return "holds" if difference > margin else "fails" if difference < -margin else "unclear"


def whether(condition: bool | np.bool_) -> Verdict:
    return "holds" if condition else "fails"


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "fails" if "fails" in found else "unclear" if "unclear" in found else "holds"


def listed(values: Mapping[str, ArrayLike], form: str) -> str:
    """Format each value's mean with the format spec `form`, as "name mean, name mean"."""
    return ", ".join(
        f"{name} {np.mean(np.asarray(trials)):{form}}" for name, trials in values.items()
    )


class Curve(NamedTuple):
    """One line of a chart, with its value in every trial."""

    x: ArrayLike
    trials: ArrayLike
    """Shape (trials, len(x))."""


@dataclass(frozen=True)
class LineChart:
    """A figure of curves, each drawn as a mean with its 95% interval."""

    name: str
    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, Curve]


@dataclass(frozen=True)
class Pictures:
    """A figure with a row of panels, each a grid of numbers or a colour image."""

    name: str
    title: str
    panels: Mapping[str, Floats]
    axes: tuple[str, str] | None = None
    """What rows and columns stand for, if the cells are a table. Both count from 1."""


class Claim(NamedTuple):
    """A paper's claim: where it is made, what we measured, and whether it holds."""

    source: str
    claim: str
    measured: str
    verdict: Verdict


@dataclass
class Findings:
    """A reproduction's results: notes on the method, figures and claims."""

    method: list[str] = field(default_factory=list)
    figures: list[LineChart | Pictures] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def chart(
        self, name: str, title: str, x_label: str, y_label: str, curves: Mapping[str, Curve]
    ) -> None:
        self.figures.append(LineChart(name, title, x_label, y_label, curves))

    def claim(self, source: str, claim: str, measured: str, verdict: Verdict) -> None:
        self.claims.append(Claim(source, claim, measured, verdict))
