"""Whether devices can all end by a time T, and the shares with which they do.

Along each critical path, a device takes `fixed + edge / f + link / w` seconds, where f is its
edge share and w its airtime. Ending by T requires w >= B + C^2 / (f - A). A is the share needed
with an infinitely fast link, B the airtime needed with an infinitely fast edge, and C couples
the two. With A, B and C summed over an edge's devices and optimal shares, the edge needs airtime
B + C^2 / (1 - A). T is feasible if every edge has A < 1 and the airtimes sum to at most 1.

Where devices take turns, f is a device's fraction of the round, and the form is the same.
"""

from typing import NamedTuple

import numpy as np

from splitcore.arrays import Floats, Ints, Mask

_FULL = 1 - 1e-6
_OVERLOAD = 1e9
_PROBES = np.arange(1, 17) / 16


class Times(NamedTuple):
    """Seconds, with critical paths on the first axis. Unshared resources count in `fixed`."""

    fixed: Floats
    edge: Floats
    link: Floats


class Allocation(NamedTuple):
    """Feasibility tests and optimal shares, given which resources devices share."""

    edges_shared: bool
    medium_shared: bool
    takes_turns: bool

    @property
    def is_coupled(self) -> bool:
        """Whether what a device costs an edge depends on who else is there."""
        return self.edges_shared or self.takes_turns

    def demands(self, times: Times, limit_s: Floats | float) -> tuple[Floats, Mask]:
        """A, B and C on the first axis, and whether a device could meet the limit even alone."""
        slack = limit_s - times.fixed
        possible: Mask = np.logical_and.reduce(slack >= times.edge + times.link)
        found = np.zeros((3, *possible.shape))
        if not (self.is_coupled or self.medium_shared):
            # Nothing is used up, so this only steers a search away from the limit.
            found[1] = np.where(possible, times.fixed.max(axis=0) / limit_s, 0) ** 8
        elif self.takes_turns:
            found[0] = np.where(possible, times.fixed.max(axis=0) / limit_s, 0)
            found[2] = np.sqrt(times.link.max(axis=0) / limit_s)
        else:
            rate = possible / np.maximum(slack, 1e-100)
            if self.edges_shared:
                found[0] = (edge := times.edge * rate).max(axis=0)
            if self.medium_shared:
                found[1] = (link := times.link * rate).max(axis=0)
            if self.edges_shared and self.medium_shared:
                found[2] = np.sqrt(found[0] * found[1])
                if len(slack) > 1:
                    # One curve stands for all routes, and meets them where both shares count alike.
                    most = np.maximum(found[:2], 1e-100)
                    found[2] *= np.maximum((edge / most[0] + link / most[1]).max(axis=0) - 1, 0)
        return found, possible

    def overload_cost(self, loads: Floats) -> Floats:
        """The cost that the association search minimises, from an edge's sums of A, B and C."""
        a, b, c = loads
        overload_cost: Floats = b
        if self.is_coupled:
            steep = c * c / (1 - np.minimum(a, _FULL)) if self.medium_shared else (a * a) ** 4
            overload_cost = b + steep + _OVERLOAD * np.maximum(a - _FULL, 0)
        return overload_cost

    def is_feasible(self, loads: Floats) -> Mask:
        """Whether sums of A, B and C, shape (3, ..., edges), fit the edges and the medium."""
        enough: Mask = (loads[0] <= _FULL).all(axis=-1)
        return (
            enough & (self.overload_cost(loads).sum(axis=-1) <= 1) if self.medium_shared else enough
        )

    def least_s(self, times: Times, edges: Ints, passes: int = 3) -> float:
        """The earliest time by which all these devices can end. They must be sorted by edge."""
        low = (times.fixed + times.edge + times.link).max()
        if not (self.is_coupled or self.medium_shared) or low == np.inf:
            return float(low)
        if self.takes_turns:
            high = times.fixed.max(axis=0).sum() + np.sqrt(times.link.max(axis=0)).sum() ** 2
        else:
            high = times.fixed.max() + 2 * (times.edge.max(axis=0) + times.link.max(axis=0)).sum()
        high, firsts = 1.001 * max(low, high), _group_starts(edges)
        times = Times(*(each[:, None] for each in times))
        for _ in range(passes):
            tried = low * (high / low) ** _PROBES
            demands, _ = self.demands(times, tried[:, None])
            first = self.is_feasible(np.add.reduceat(demands, firsts, axis=-1)).argmax()
            low, high = tried[first - 1] if first else low, tried[first]
        return float(high)

    def shares(self, times: Times, edges: Ints, slack: float = 0.0) -> tuple[Floats, Floats]:
        """Each device's edge share and airtime. Both resources are fully allocated.

        `slack` is the fraction of the round time that may be given up to enlarge small shares.
        Optimal ones are so small that any error in a small step's cost delays the round.
        """
        limit_s = self.least_s(times, edges, passes=4) * (1 + slack * (not self.medium_shared))
        (a, b, c), _ = self.demands(times, limit_s)
        spare, even = 1 - np.bincount(edges, a)[edges], 1 / np.bincount(edges)[edges]
        if not self.medium_shared:
            return _normalise(
                a + spare * (_normalise(a, edges) + even * bool(slack)) / 2, edges
            ), even
        of_edge = _normalise(a + spare * _normalise(c, edges), edges)
        if self.takes_turns:
            b = c * c / np.maximum(of_edge - a, 1e-100)
        elif self.edges_shared:
            if len(times.fixed) > 1:
                of_edge = _refine_shares(times, edges, a, of_edge, limit_s)
            of_edge += slack * (even - of_edge)
            settled = times._replace(fixed=times.fixed + times.edge / of_edge, edge=0 * times.edge)
            return of_edge, self._replace(edges_shared=False).shares(settled, edges)[1]
        return of_edge, _normalise(b, 0 * edges)


def _refine_shares(
    times: Times, edges: Ints, least: Floats, start: Floats, limit_s: float
) -> Floats:
    """Refine edge shares over all paths, giving each increment where it saves most airtime."""
    grid = least + (start - least) * np.geomspace(1 / 16, 16, 49)[:, None]
    slack = limit_s - times.fixed[:, None] - times.edge[:, None] / grid
    airtime = (times.link[:, None] / np.maximum(slack, 1e-12 * limit_s)).max(axis=0)
    slices = np.diff(grid, axis=0)
    saved = -np.diff(airtime, axis=0) / np.maximum(slices, 1e-100)
    owners = np.broadcast_to(edges, slices.shape).ravel()
    order = np.lexsort((-saved.ravel(), owners))
    sizes, owners = slices.ravel()[order], owners[order]
    before = np.cumsum(sizes) - sizes
    left = (
        1 - np.bincount(edges, grid[0])[owners] - before + before[np.searchsorted(owners, owners)]
    )
    given = np.bincount(order % len(edges), np.clip(left, 0, sizes))
    return _normalise(grid[0] + given, edges)


def _group_starts(edges: Ints) -> Ints:
    return np.flatnonzero(np.concatenate(([True], edges[1:] != edges[:-1])))


def _normalise(amounts: Floats, groups: Ints) -> Floats:
    """Each amount's fraction of its group's total, always above zero."""
    amounts = np.maximum(amounts, 1e-12)
    parts: Floats = amounts / np.bincount(groups, amounts)[groups]
    return parts
