"""What a link does to a transfer beyond its rate: a delay, and a rate that changes on the way.

A traced link's stated rate is the trace's mean. The trace then only warps time: it says how long
the bytes take that the mean rate would carry in so many *nominal* seconds. Every clock uses that.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WINDOW_S = 1.0
"""How far back a planner's view of a traced rate goes."""


class BandwidthTrace:
    """Rates that hold one after another, in a loop."""

    def __init__(self, name: str, lengths_s: Sequence[float], rates_bps: Sequence[float]) -> None:
        self.name, self.lengths_s, self.rates_bps = name, lengths_s, rates_bps
        self._times = [0.0, *itertools.accumulate(lengths_s)]
        bits = [
            0.0,
            *itertools.accumulate(s * bps for s, bps in zip(lengths_s, rates_bps, strict=True)),
        ]
        self.period_s = self._times[-1]
        self.mean_bps = bits[-1] / self.period_s
        self._carried = [each / bits[-1] * self.period_s for each in bits]

    def carried(self, at_s: float) -> float:
        """Nominal seconds, since the start."""
        loops, at_s = divmod(at_s, self.period_s)
        return loops * self.period_s + _between(
            at_s, self._times, self._carried, bisect_right(self._times, at_s)
        )

    def when(self, carried: float) -> float:
        """The first moment at which that much has been carried."""
        # Rounding must not push a transfer that ends as an outage begins to its far side.
        loops, carried = divmod(carried - 1e-9, self.period_s)
        index = max(bisect_left(self._carried, carried), bisect_right(self._carried, 0))
        return loops * self.period_s + _between(carried, self._carried, self._times, index)

    def so_far(self, at_s: float) -> float:
        """The recent rate as a multiple of the mean. In an outage it reaches back to before it."""
        if (carried := self.carried(at_s)) == 0:  # there is no past yet, only the present
            first = bisect_right(self._carried, 0)
            return self._carried[first] / self._times[first]
        since_s = max(min(at_s, self.when(carried)) - WINDOW_S, 0.0)
        return (carried - self.carried(since_s)) / (at_s - since_s)


def _between(x: float, xs: Sequence[float], ys: Sequence[float], index: int) -> float:
    index = min(index, len(xs) - 1)
    share = (x - xs[index - 1]) / (xs[index] - xs[index - 1])
    return ys[index - 1] + share * (ys[index] - ys[index - 1])


class LinkDynamics(NamedTuple):
    """One direction of one device's link."""

    delay_s: float
    trace: BandwidthTrace | None = None
    at_s: float = 0.0
    """Where in the trace the link is when the stopwatch starts."""

    def seconds(self, start_s: float, nominal_s: float) -> float:
        if self.trace is None:
            return self.delay_s + nominal_s
        now_s = self.at_s + start_s
        return max(self.trace.when(self.trace.carried(now_s) + nominal_s) - now_s, 0) + self.delay_s

    def later(self, seconds: float) -> LinkDynamics:
        return self._replace(at_s=self.at_s + seconds)


LinkMap = Mapping[tuple[int, str], LinkDynamics]
"""By device and direction, "up" or "down". A link that is only a rate has none."""
