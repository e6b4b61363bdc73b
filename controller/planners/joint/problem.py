"""One round as joint poses it: admit the most devices, then shorten the slowest one's time."""

from collections.abc import Callable, Sequence

import numpy as np

from controller.planners.association import IDLE
from controller.planners.joint.allocation import Allocation, Times
from controller.planners.joint.association import Association, AssociationSearch
from splitcore.arrays import Floats, Ints, Mask
from splitcore.planning import Assignment, Plan, Situation

_MOST_TIMES = 600_000
"""Beyond this many, each device is offered only its likeliest cuts."""
_LEAST_GAIN = 1e-3
_MOST_PASSES, _EFFORT = 12, 2_400_000
"""Passes, and passes times the times in each."""
_LEAST_SLACK, _MOST_SLACK = 0.005, 0.01


class Problem:
    def __init__(
        self, situation: Situation, starts: Sequence[Association], barred: Mask | None
    ) -> None:
        """The choices of the `starts` count the situation's cuts, as `barred` does by device."""
        self._situation, self._capacity = situation, situation.capacity
        medium = situation.even_airtime is not None
        self._budget = Allocation(situation.shared, medium, situation.takes_turns)
        slack = max(situation.doubts.edges.max(), 0 if medium else _LEAST_SLACK)
        self._slack = min(slack, _MOST_SLACK) * situation.shared
        self._devices = np.arange(len(situation.devices.counts))
        self._options = self._shortlist(starts, barred)
        self._times = self._timed(self._options, slice(None))
        if barred is not None:
            self._times.fixed[:, barred[self._devices, self._options]] = np.inf
        self._starts = [
            Association(edges, (self._options == choices).argmax(axis=0))
            for edges, choices in starts
            if (
                np.bincount(edges + 1, minlength=len(self._capacity) + 1)[1:] <= self._capacity
            ).all()
        ]

    def solve(self, due: Ints, hysteresis: float, horizon: float) -> Plan:
        """`due` devices come before all others, and the earlier of them before the later."""
        deadline_s, biased = self._situation.deadline_s, self._biased(hysteresis, horizon)
        most = min(len(self._devices), self._capacity.sum())
        ready = [
            (self._least_s(biased, seats), index)
            for index, seats in enumerate(self._starts)
            if len(seats.taken) == most and (seats.edges[due] != IDLE).all()
        ]
        round_s, index = min(ready, default=(np.inf, 0))
        if round_s < deadline_s:
            seats, must = self._starts[index], self._among(due)
        else:
            seats, must = self._admit(due)
            if not len(seats.taken):
                return {}
            round_s = self._least_s(biased, seats)
        shorter = self._shorten(biased, seats, round_s, must)
        in_time = round_s < deadline_s or self._least_s(self._times, shorter) <= deadline_s
        return self._plan(self._hurried(biased, shorter if in_time else seats))

    def _admit(self, due: Ints) -> tuple[Association, Mask]:
        limit_s = self._situation.deadline_s
        if limit_s == np.inf:  # any time will do at which all could go one after another
            alone_s = sum(self._times, np.zeros(1)).max(axis=0).min(axis=0)
            limit_s = 8 * len(self._devices) * alone_s[np.isfinite(alone_s)].max(initial=1.0)
        packing = AssociationSearch(self._budget, self._times, self._capacity, limit_s)
        fitting, room = np.isfinite(packing.least), int(self._capacity.sum())
        due, nobody = due[fitting[due]], Association(np.full(len(fitting), IDLE), 0 * self._devices)
        seats = _most(lambda n: packing.pack(n, self._among(due[:n])), nobody, min(len(due), room))
        must = seats.edges != IDLE
        for start in self._starts:
            if (
                len(start.taken) > len(seats.taken)
                and (start.edges[must] != IDLE).all()
                and self._least_s(self._times, start) <= limit_s
            ):
                seats = start
        return _most(lambda n: packing.pack(n, must), seats, min(int(fitting.sum()), room)), must

    def _shorten(self, times: Times, seats: Association, round_s: float, must: Mask) -> Association:
        """Seats that take less at a time just below the best so far end sooner than that."""
        count = len(seats.taken)
        for _ in range(min(max(_EFFORT // times.fixed.size, 3), _MOST_PASSES)):
            limit_s = round_s * (1 - _LEAST_GAIN)
            found = AssociationSearch(self._budget, times, self._capacity, limit_s).pack(
                count, must, seats
            )
            if found is None:
                break
            seats, round_s = found, self._least_s(times, found)
            # Where one assignment is exact, the gains fall off as in Newton's method.
            if self._budget == (False, True, False) and round_s > 0.99 * limit_s:
                break
        return seats

    def _hurried(self, times: Times, seats: Association) -> Association:
        """Devices take their quickest cuts where that costs the round nothing.

        The search gives them whichever ask least of the edge, however narrowly those make it. That
        is fragile, since a link may fade, and the straggler's may recover.
        """
        if (
            not self._budget.edges_shared
            or self._budget.medium_shared
            or self._situation.moves_blocks
        ):
            return seats
        devices = seats.taken
        edges = seats.edges[devices]
        index = ..., devices, edges
        seconds = (times.fixed[index] + times.edge[index] * np.bincount(edges)[edges]).max(axis=0)
        gains = seconds[seats.choices[devices], np.arange(len(devices))] - seconds.min(axis=0)
        eager = np.argsort(-gains)[: np.count_nonzero(gains > 0)]
        limit_s = len(eager) and self._least_s(self._times, seats) * (1 + _LEAST_GAIN)
        while len(eager):
            tried = Association(seats.edges, seats.choices.copy())
            tried.choices[devices[eager]] = seconds.argmin(axis=0)[eager]
            if self._least_s(self._times, tried) <= min(limit_s, self._situation.deadline_s):
                return tried
            eager = eager[: len(eager) // 2]
        return seats

    def _least_s(self, times: Times, seats: Association) -> float:
        return self._budget.least_s(*_seated(times, seats))

    def _plan(self, seats: Association) -> Plan:
        devices, budget = seats.taken, self._budget
        times, edges = _seated(self._times, seats)
        spare = self._situation.deadline_s / budget.least_s(times, edges) - 1 if self._slack else 0
        shares, airtimes = budget.shares(times, edges, max(min(self._slack, spare), 0))
        # Shares that are fitted to a guess can be far worse than even ones.
        blind = not self._situation.devices.counts.any()
        guessed = blind | (self._situation.edges.counts[edges] == 0)
        shares = np.where(guessed | (not budget.edges_shared), 0, shares)
        airtimes = airtimes * (budget.medium_shared and not blind)
        cuts = [self._situation.cuts[o] for o in self._options[seats.choices[devices], devices]]
        return {
            device: Assignment(edge, own, share or None, airtime or None)
            for device, edge, own, share, airtime in zip(
                *(each.tolist() for each in (devices, edges)),
                cuts,
                *(each.tolist() for each in (shares, airtimes)),
                strict=True,
            )
        }

    def _among(self, devices: Ints) -> Mask:
        mask = np.zeros(len(self._devices), bool)
        mask[devices] = True
        return mask

    def _timed(self, options: Ints, edges: Ints | slice) -> Times:
        """By route, option, device and edge: all edges, or one for each device."""
        situation, devices = self._situation, self._devices
        pairs = (devices, edges) if isinstance(edges, slice) else (devices[:, None], edges[:, None])
        own, on_edge, up, down, transfers = situation.routes[:, :, devices, options, None]
        fixed = own / situation.devices.flops_per_s[:, None] + situation.switch_s[pairs]
        if situation.delay_s is not None:
            fixed += transfers * situation.delay_s[:, None]
        edge = on_edge / situation.edges.flops_per_s[pairs[1] if pairs[0].ndim > 1 else None, ...]
        link = up * (8 / situation.uplink_bps[pairs]) + down * (8 / situation.downlink_bps[pairs])
        nothing = np.zeros(1)
        if not self._budget.edges_shared:
            fixed, edge = fixed + edge, nothing
        if situation.even_airtime is None:
            return Times(fixed + link, edge, nothing)
        return Times(fixed, edge, link * situation.even_airtime)

    def _shortlist(self, starts: Sequence[Association], barred: Mask | None) -> Ints:
        """Options by place and device: all, or those of the starts and the best at even shares."""
        situation, devices = self._situation, len(self._devices)
        every = np.broadcast_to(
            np.arange(len(situation.cuts))[:, None], (len(situation.cuts), devices)
        )
        places = max(_MOST_TIMES // (situation.uplink_bps.size * len(situation.routes[0])), 3)
        if places >= len(every):
            return every
        nearest = (1 / situation.uplink_bps + 1 / situation.downlink_bps).argmin(axis=1)
        fixed, edge, link = self._timed(every, nearest)
        sharers = max(devices / len(self._capacity), 1)
        seconds = (fixed + edge * sharers + link * devices).max(axis=0)[..., 0]
        if barred is not None:
            seconds[barred.T] = np.inf
        for start in starts:
            seconds[start.choices[start.taken], start.taken] = 0
        return np.argsort(seconds, axis=0, kind="stable")[:places]

    def _biased(self, hysteresis: float, horizon: float) -> Times:
        """Any change looks a little slower than it is, and a cut's move is paid off by degrees."""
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


def _seated(times: Times, seats: Association) -> tuple[Times, Ints]:
    devices = seats.taken
    index = slice(None), seats.choices[devices], devices, seats.edges[devices]
    own: list[Floats] = [
        each[index] if each.ndim > 1 else np.zeros((1, len(devices))) for each in times
    ]
    return Times(*own), seats.edges[devices]


def _most(
    pack: Callable[[int], Association | None], seats: Association, ceiling: int
) -> Association:
    """Bisect on how many are seated, from the top, where the answer usually is."""
    fits, misses, drop = len(seats.taken), ceiling + 1, 1
    while misses - fits > 1:
        count = max(misses - drop, (fits + misses) // 2)
        if (found := pack(count)) is None:
            misses, drop = count, ceiling + 1 - count
        else:
            fits, seats = count, found
    return seats
