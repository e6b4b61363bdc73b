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
    """Of a difference taken trial by trial, on the same draws."""
    _, low, high = interval(trials)
    return "holds" if low > 0 else "fails" if high <= 0 else "unclear"


def clears(difference: float, margin: float) -> Verdict:
    """Of a single difference that chance alone could make as large as the margin."""
    return "holds" if difference > margin else "fails" if difference < -margin else "unclear"


def whether(condition: bool | np.bool_) -> Verdict:
    return "holds" if condition else "fails"


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "fails" if "fails" in found else "unclear" if "unclear" in found else "holds"


def listed(values: Mapping[str, ArrayLike], form: str) -> str:
    return ", ".join(f"{name} {np.mean(np.asarray(each)):{form}}" for name, each in values.items())


class Curve(NamedTuple):
    x: ArrayLike
    trials: ArrayLike
    """By trial and x."""


@dataclass(frozen=True)
class LineChart:
    name: str
    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, Curve]


@dataclass(frozen=True)
class Pictures:
    """A row of grids of numbers, or of colour images."""

    name: str
    title: str
    panels: Mapping[str, Floats]
    axes: tuple[str, str] | None = None
    """What rows and columns stand for, if the cells are a table. Both count from 1."""


class Claim(NamedTuple):
    source: str
    claim: str
    measured: str
    verdict: Verdict


@dataclass
class Findings:
    method: list[str] = field(default_factory=list)
    figures: list[LineChart | Pictures] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def chart(
        self, name: str, title: str, x_label: str, y_label: str, curves: Mapping[str, Curve]
    ) -> None:
        self.figures.append(LineChart(name, title, x_label, y_label, curves))

    def claim(self, source: str, claim: str, measured: str, verdict: Verdict) -> None:
        self.claims.append(Claim(source, claim, measured, verdict))
