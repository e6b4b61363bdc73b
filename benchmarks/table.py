"""A benchmark is a function that takes `smoke` and yields figures. Here they become rows.

One with many cases may yield an exception for a case that failed, and go on.
"""

import statistics
from typing import NamedTuple

from splitcore.errors import one_line

HEADER = "| Benchmark | Figure | Measured | Target | Met |\n| --- | --- | --- | --- | --- |"

RATIO, SHARE, CHANGE = "{:.2f}x", "{:.1%}", "{:+.1%}"
SECONDS, MILLISECONDS, MEGABYTES = "{:,.1f} s", "{:,.1f} ms", "{:,.0f} MB"


class Figure(NamedTuple):
    what: str
    value: float
    style: str
    most: float | None = None
    """The target. A figure that may have either sign must be within it both ways."""


def rows(name, results, judge):
    """A row for each figure, over its repeats, and then for each failure."""
    repeats = {}
    for figure in (each for each in results if isinstance(each, Figure)):
        repeats.setdefault(figure._replace(value=0), []).append(figure.value)
    for (what, _, style, most), values in repeats.items():
        measured = style.format(median := statistics.median(values))
        if len(values) > 1:
            measured += f" ({style.format(min(values))} to {style.format(max(values))})"
        target = "" if most is None else style.format(most).replace("+", "±")
        met = "" if most is None or not judge else "yes" if abs(median) <= most else "**no**"
        yield f"| {name} | {what} | {measured} | {target} | {met} |"
    for problem in dict.fromkeys(one_line(each) for each in results if isinstance(each, Exception)):
        yield f"| {name} | not measured: {problem[:300].replace('|', '/')} | | | **failed** |"
