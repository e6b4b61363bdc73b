"""What a link does to a transfer beyond its rate: a delay, and a rate that changes over time.

A traced link's stated rate is the trace's mean. A transfer's nominal time is bytes / mean rate, and
the trace maps that to its actual time. Every clock uses this mapping.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WINDOW_S = 1.0
"""The seconds of a trace over which the rate that a planner sees is averaged."""


class BandwidthTrace:
    """A piecewise constant rate that repeats: `rates_bps[i]` holds for `lengths_s[i]` seconds."""

    def __init__(self, name: str, lengths_s: Sequence[float], rates_bps: Sequence[float]) -> None:
        self.name, self.lengths_s, self.rates_bps = name, lengths_s, rates_bps
        self._times = [0.0, *itertools.accumulate(lengths_s)]
        bits = [
            0.0,
            *itertools.accumulate(s * bps for s, bps in zip(lengths_s, rates_bps, strict=True)),
        ]
        self.period_s = self._times[-1]
        self.mean_bps = bits[-1] / self.period_s
        self._cumulative_s = [each / bits[-1] * self.period_s for each in bits]

    def cumulative_s(self, at_s: float) -> float:
        """The data carried from time 0 to `at_s`, in nominal seconds: bits / mean rate."""
        loops, at_s = divmod(at_s, self.period_s)
        return loops * self.period_s + _interpolate(
            at_s, self._times, self._cumulative_s, bisect_right(self._times, at_s)
        )

    def time_at(self, cumulative_s: float) -> float:
        """The inverse of `cumulative_s`: the first time at which that much has been carried."""
        # Rounding must not push a transfer that ends as an outage begins to its far side.
        loops, cumulative_s = divmod(cumulative_s - 1e-9, self.period_s)
        index = max(
            bisect_left(self._cumulative_s, cumulative_s), bisect_right(self._cumulative_s, 0)
        )
        return loops * self.period_s + _interpolate(
            cumulative_s, self._cumulative_s, self._times, index
        )

    def recent_rate_ratio(self, at_s: float) -> float:
        """Recent rate / mean rate. During an outage, the window extends to before the outage."""
        if (cumulative_s := self.cumulative_s(at_s)) == 0:  # nothing carried yet, so look ahead
            first = bisect_right(self._cumulative_s, 0)
            return self._cumulative_s[first] / self._times[first]
        since_s = max(min(at_s, self.time_at(cumulative_s)) - WINDOW_S, 0.0)
        return (cumulative_s - self.cumulative_s(since_s)) / (at_s - since_s)


def _interpolate(x: float, xs: Sequence[float], ys: Sequence[float], index: int) -> float:
    index = min(index, len(xs) - 1)
    share = (x - xs[index - 1]) / (xs[index] - xs[index - 1])
    return ys[index - 1] + share * (ys[index] - ys[index - 1])


class LinkDynamics(NamedTuple):
    """The delay and the trace of one direction of one device's link."""

    delay_s: float
    trace: BandwidthTrace | None = None
    at_s: float = 0.0
    """The position in the trace that corresponds to time 0."""

    def seconds(self, start_s: float, nominal_s: float) -> float:
        """The duration of a transfer that starts at `start_s`, where nominal_s = bytes / rate."""
        if self.trace is None:
            return self.delay_s + nominal_s
        now_s = self.at_s + start_s
        return (
            max(self.trace.time_at(self.trace.cumulative_s(now_s) + nominal_s) - now_s, 0)
            + self.delay_s
        )

    def later(self, seconds: float) -> LinkDynamics:
        """The same link, with time 0 moved this many seconds later."""
        return self._replace(at_s=self.at_s + seconds)


LinkMap = Mapping[tuple[int, str], LinkDynamics]
"""By device and direction, "up" or "down". A link with no delay and no trace has no entry."""
