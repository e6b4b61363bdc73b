"""One round's optimisation: admit the most devices, then minimise the slowest one's time."""

from collections.abc import Callable, Sequence

import numpy as np

from controller.planners.association import IDLE
from controller.planners.joint.allocation import Allocation, Times
from controller.planners.joint.association import Association, AssociationSearch
from splitcore.arrays import Floats, Ints, Mask
from splitcore.planning import Assignment, Plan, Situation

_MAX_TABLE_SIZE = 600_000
"""Above this many entries in the table of times, each device gets a shortlist of cuts."""
_MIN_GAIN = 1e-3
_MAX_PASSES, _EFFORT = 12, 2_400_000
"""Limits on the number of passes, and on passes * table size."""
_MIN_SLACK, _MAX_SLACK = 0.005, 0.01


class Problem:
    """Searches for one round's plan from some starting associations."""

    def __init__(
        self, situation: Situation, starts: Sequence[Association], barred: Mask | None
    ) -> None:
        """`starts` index the situation's cuts. `barred` forbids cuts, shape (devices, cuts)."""
        self._situation, self._capacity = situation, situation.capacity
        medium = situation.even_airtime is not None
        self._allocation = Allocation(situation.shared, medium, situation.takes_turns)
        slack = max(situation.relative_errors.edges.max(), 0 if medium else _MIN_SLACK)
        self._slack = min(slack, _MAX_SLACK) * situation.shared
        self._devices = np.arange(len(situation.devices.counts))
        self._options = self._shortlist(starts, barred)
        self._times = self._times_for(self._options, None)
        if barred is not None:
            self._times.fixed[:, barred[self._devices, self._options]] = np.inf
        self._starts = [
            Association(edges, (self._options == choices).argmax(axis=0))
            for edges, choices in starts
            if (
                np.bincount(edges + 1, minlength=len(self._capacity) + 1)[1:] <= self._capacity
            ).all()
        ]

    def solve(self, starved: Ints, hysteresis: float, horizon: float) -> Plan:
        """`starved` devices are admitted before all others, in the order given."""
        deadline_s, biased = self._situation.deadline_s, self._with_hysteresis(hysteresis, horizon)
        most = min(len(self._devices), self._capacity.sum())
        ready = [
            (self._least_s(biased, association), index)
            for index, association in enumerate(self._starts)
            if len(association.scheduled) == most and (association.edges[starved] != IDLE).all()
        ]
        round_s, index = min(ready, default=(np.inf, 0))
        if round_s < deadline_s:
            association, required = self._starts[index], self._mask(starved)
        else:
            association, required = self._admit(starved)
            if not len(association.scheduled):
                return {}
            round_s = self._least_s(biased, association)
        shorter = self._shorten(biased, association, round_s, required)
        in_time = round_s < deadline_s or self._least_s(self._times, shorter) <= deadline_s
        return self._plan(self._prefer_fast_cuts(biased, shorter if in_time else association))

    def _admit(self, starved: Ints) -> tuple[Association, Mask]:
        limit_s = self._situation.deadline_s
        if limit_s == np.inf:  # any time will do at which all could go one after another
            alone_s = sum(self._times, np.zeros(1)).max(axis=0).min(axis=0)
            limit_s = 8 * len(self._devices) * alone_s[np.isfinite(alone_s)].max(initial=1.0)
        search = AssociationSearch(self._allocation, self._times, self._capacity, limit_s)
        fitting, room = np.isfinite(search.least), int(self._capacity.sum())
        starved, nobody = (
            starved[fitting[starved]],
            Association(np.full(len(fitting), IDLE), 0 * self._devices),
        )
        association = _admit_most(
            lambda n: search.find(n, self._mask(starved[:n])), nobody, min(len(starved), room)
        )
        required = association.edges != IDLE
        for start in self._starts:
            if (
                len(start.scheduled) > len(association.scheduled)
                and (start.edges[required] != IDLE).all()
                and self._least_s(self._times, start) <= limit_s
            ):
                association = start
        return _admit_most(
            lambda n: search.find(n, required), association, min(int(fitting.sum()), room)
        ), required

    def _shorten(
        self, times: Times, association: Association, round_s: float, required: Mask
    ) -> Association:
        """Repeatedly search for an association that meets a limit just below the best time."""
        count = len(association.scheduled)
        for _ in range(min(max(_EFFORT // times.fixed.size, 3), _MAX_PASSES)):
            limit_s = round_s * (1 - _MIN_GAIN)
            found = AssociationSearch(self._allocation, times, self._capacity, limit_s).find(
                count, required, association
            )
            if found is None:
                break
            association, round_s = found, self._least_s(times, found)
            # Where one assignment is exact, the gains fall off as in Newton's method.
            if self._allocation == (False, True, False) and round_s > 0.99 * limit_s:
                break
        return association

    def _prefer_fast_cuts(self, times: Times, association: Association) -> Association:
        """Give devices their fastest cuts where that does not lengthen the round.

        The search picks the cuts that load the edge least, even if they barely meet the limit.
        That is fragile, since a link may fade and the straggler's may recover.
        """
        if (
            not self._allocation.edges_shared
            or self._allocation.medium_shared
            or self._situation.moves_blocks
        ):
            return association
        devices = association.scheduled
        edges = association.edges[devices]
        index = ..., devices, edges
        seconds = (times.fixed[index] + times.edge[index] * np.bincount(edges)[edges]).max(axis=0)
        gains = seconds[association.choices[devices], np.arange(len(devices))] - seconds.min(axis=0)
        eager = np.argsort(-gains)[: np.count_nonzero(gains > 0)]
        limit_s = len(eager) and self._least_s(self._times, association) * (1 + _MIN_GAIN)
        while len(eager):
            tried = Association(association.edges, association.choices.copy())
            tried.choices[devices[eager]] = seconds.argmin(axis=0)[eager]
            if self._least_s(self._times, tried) <= min(limit_s, self._situation.deadline_s):
                return tried
            eager = eager[: len(eager) // 2]
        return association

    def _least_s(self, times: Times, association: Association) -> float:
        return self._allocation.least_s(*_selected_times(times, association))

    def _plan(self, association: Association) -> Plan:
        devices, allocation = association.scheduled, self._allocation
        times, edges = _selected_times(self._times, association)
        spare = (
            self._situation.deadline_s / allocation.least_s(times, edges) - 1 if self._slack else 0
        )
        shares, airtimes = allocation.shares(times, edges, max(min(self._slack, spare), 0))
        # Shares that are fitted to a guess can be far worse than even ones.
        blind = not self._situation.devices.counts.any()
        guessed = blind | (self._situation.edges.counts[edges] == 0)
        shares = np.where(guessed | (not allocation.edges_shared), 0, shares)
        airtimes = airtimes * (allocation.medium_shared and not blind)
        cuts = [
            self._situation.cuts[o] for o in self._options[association.choices[devices], devices]
        ]
        return {
            device: Assignment(edge, own, share or None, airtime or None)
            for device, edge, own, share, airtime in zip(
                *(each.tolist() for each in (devices, edges)),
                cuts,
                *(each.tolist() for each in (shares, airtimes)),
                strict=True,
            )
        }

    def _mask(self, devices: Ints) -> Mask:
        mask = np.zeros(len(self._devices), bool)
        mask[devices] = True
        return mask

    def _times_for(self, options: Ints, edges: Ints | None) -> Times:
        """Seconds, shape (paths, options, devices, edges), or without the last axis if `edges`
        gives each device's edge.
        """
        situation, devices = self._situation, self._devices
        amounts = situation.routes[:, :, devices, options]
        fixed, edge, link = situation.resource_seconds(amounts, devices, edges)
        nothing = np.zeros(1)
        if not self._allocation.edges_shared:
            fixed, edge = fixed + edge, nothing
        if situation.even_airtime is None:
            return Times(fixed + link, edge, nothing)
        return Times(fixed, edge, link * situation.even_airtime)

    def _shortlist(self, starts: Sequence[Association], barred: Mask | None) -> Ints:
        """Options, shape (choices, devices): all, or the starts' and the best at even shares."""
        situation, devices = self._situation, len(self._devices)
        every = np.broadcast_to(
            np.arange(len(situation.cuts))[:, None], (len(situation.cuts), devices)
        )
        places = max(_MAX_TABLE_SIZE // (situation.uplink_bps.size * len(situation.routes[0])), 3)
        if places >= len(every):
            return every
        nearest = (1 / situation.uplink_bps + 1 / situation.downlink_bps).argmin(axis=1)
        fixed, edge, link = self._times_for(every, nearest)
        sharers = max(devices / len(self._capacity), 1)
        seconds = (fixed + edge * sharers + link * devices).max(axis=0)
        if barred is not None:
            seconds[barred.T] = np.inf
        for start in starts:
            seconds[start.choices[start.scheduled], start.scheduled] = 0
        return np.argsort(seconds, axis=0, kind="stable")[:places]

    def _with_hysteresis(self, hysteresis: float, horizon: float) -> Times:
        """Times with changes scaled by 1 + hysteresis, plus block migration time / horizon."""
        situation, (edges, options, _) = self._situation, self._situation.past
        if (edges == IDLE).all():
            return self._times
        same = (self._options == options)[..., None] & (
            np.arange(len(self._capacity)) == edges[:, None]
        )
        factor = np.where(same, 1, 1 + hysteresis)
        biased = Times(*(each * factor if each.ndim > 1 else each for each in self._times))
        if situation.moves_blocks:
            biased.fixed[...] += situation.handover_s[self._devices, :, self._options] / horizon
        return biased


def _selected_times(times: Times, association: Association) -> tuple[Times, Ints]:
    devices = association.scheduled
    index = slice(None), association.choices[devices], devices, association.edges[devices]
    own: list[Floats] = [
        each[index] if each.ndim > 1 else np.zeros((1, len(devices))) for each in times
    ]
    return Times(*own), association.edges[devices]


def _admit_most(
    find: Callable[[int], Association | None], association: Association, ceiling: int
) -> Association:
    """Bisect on the number of devices, starting from the ceiling, which is usually feasible."""
    fits, misses, drop = len(association.scheduled), ceiling + 1, 1
    while misses - fits > 1:
        count = max(misses - drop, (fits + misses) // 2)
        if (found := find(count)) is None:
            misses, drop = count, ceiling + 1 - count
        else:
            fits, association = count, found
    return association
