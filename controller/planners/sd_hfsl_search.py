"""The two halves of SD-HFSL's problem: cuts for an association (eq. 31), and the reverse (eq. 32).

A plan's utility is the sum of 1 / time over its devices. A predicted miss is worth nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from controller.planners.association import IDLE, greedy, kuhn_munkres
from splitcore.arrays import Floats, Ints, Mask
from splitcore.planning import Assignment, Plan, Situation


class Candidate(NamedTuple):
    """An association and cuts, each of shape (devices,), and their utility in 1/s."""

    edges: Ints
    choices: Ints
    """For each device, its place among the search's options."""
    utility: float


def quick_options(situation: Situation) -> list[int]:
    """The paper's two cheap choices: no split, and the widest body."""
    return [c for c, cuts in enumerate(situation.cuts) if not cuts or c == situation.widest]


class Search:
    """Solves either subproblem for one situation, under its deadline."""

    def __init__(
        self,
        situation: Situation,
        options: Sequence[int] | None = None,
        exempt: Mask | None = None,
        forced: Mask | None = None,
    ) -> None:
        """`exempt` devices may miss the deadline. So may `forced` ones, and those must split."""
        self._situation = situation = situation if options is None else situation.among(options)
        self._splits = np.array([bool(cuts) for cuts in situation.cuts])
        self._devices = np.arange(len(situation.devices.counts))
        self._first = np.zeros(len(self._devices), bool) if exempt is None else exempt
        self._best: dict[float, Floats] = {}
        self._limit_s = np.broadcast_to(situation.deadline_s, situation.local_s.shape)
        self._one_limit = not (situation.moves_blocks or self._first.any() or forced is not None)
        if not self._one_limit:
            self._limit_s = situation.deadline_s - situation.handover_s
            tried = self._first if forced is None else self._first | forced
            reachable = situation.transfer_s[tried] < self._limit_s[tried]
            self._limit_s[tried] = np.where(reachable, np.inf, 0)
            if forced is not None:
                self._limit_s[forced] = np.where(self._splits, self._limit_s[forced], 0)

    def best_seconds(self, sharers: float = 1.0) -> Floats:
        """By device and edge: its time at its best cuts, if that many divide the edge's speed."""
        if sharers not in self._best:
            seconds = self._situation.seconds(sharers)
            if self._one_limit:
                best = seconds.min(axis=2)
                best[best > self._situation.deadline_s] = np.inf
            else:
                best = np.where(seconds <= self._limit_s, seconds, np.inf).min(axis=2)
            self._best[sharers] = best
        return self._best[sharers]

    def greedy_start(self, placed: Ints | None = None) -> Ints:
        def seconds(device: int, sharers: Floats) -> Floats:
            if not self._situation.shared:
                return self.best_seconds()[device, :]
            best: Floats = self._seconds((device,), sharers[:, None]).min(axis=1)
            return best

        order = np.argsort(~self._first, kind="stable")
        return greedy(self._situation, order.tolist(), seconds, placed)

    def cut(self, edges: Ints) -> Candidate:
        """Each device's best cuts on its edge. Those that would miss the deadline are left out."""
        edges = edges.copy()
        while True:
            # Choices are made as if everyone on the edge splits, so no share is ever overestimated.
            seconds = self._seconds((self._devices, edges), self._sharers(edges, edges != IDLE))
            choices, least_s = seconds.argmin(axis=1), seconds.min(axis=1)
            missing = np.isinf(least_s)
            if self._situation.takes_turns:
                limit_s = self._limit_s[self._devices, edges, choices]
                missing |= self._ends_s(edges, least_s) > limit_s
            if not (missing := missing & (edges != IDLE)).any():
                break
            # One at a time from each edge, since each that leaves frees a share for the rest.
            edges[np.flatnonzero(missing)[np.unique(edges[missing], return_index=True)[1]]] = IDLE
        if self._situation.shared:
            sharers = self._sharers(edges, (edges != IDLE) & self._splits[choices])[:, 0]
            least_s = self._seconds((self._devices, edges, choices), sharers)
        # An idle device comes back, if at all, with the cuts that suit it best anywhere.
        if len(idle := np.flatnonzero(edges == IDLE)):
            choices[idle] = self._seconds((idle,), np.ones(1)).min(axis=1).argmin(axis=1)
        ends_s = self._ends_s(edges, least_s)[edges != IDLE]
        return Candidate(edges, choices, float((1 / ends_s).sum()))

    def associate(self, choices: Ints) -> Ints:
        """The best association for these cuts."""
        index = self._devices, slice(None), choices
        return kuhn_munkres(self._situation, lambda sharers: 1 / self._seconds(index, sharers))

    def match(self) -> Ints:
        """The best association, with each pair at its own best cuts."""
        return kuhn_munkres(self._situation, lambda sharers: 1 / self.best_seconds(sharers))

    def plan(self, edges: Ints, choices: Ints) -> Plan:
        cuts = self._situation.cuts
        return {
            device: Assignment(edge, cuts[choice])
            for device, (edge, choice) in enumerate(
                zip(edges.tolist(), choices.tolist(), strict=True)
            )
            if edge != IDLE
        }

    def _ends_s(self, edges: Ints, seconds: Floats) -> Floats:
        """End times. Where devices take turns, exempt ones go first and then the quickest."""
        ends_s = seconds.copy()
        for edge in range(len(self._situation.capacity)) if self._situation.takes_turns else ():
            own = np.flatnonzero((edges == edge) & np.isfinite(seconds))
            own = own[np.lexsort((seconds[own], ~self._first[own]))]
            ends_s[own] = seconds[own].cumsum()
        return ends_s

    def _seconds(self, index: tuple[int | slice | Ints, ...], sharers: Floats | float) -> Floats:
        """Predicted seconds at a (device, edge, option) index; infinite past the deadline."""
        seconds = self._situation.local_s[index] + self._situation.edge_s[index] * sharers
        return np.where(seconds <= self._limit_s[index], seconds, np.inf)

    def _sharers(self, edges: Ints, computing: Mask) -> Floats:
        """The number of devices that divide each device's edge. Shape (devices, 1)."""
        if not self._situation.shared:
            return np.ones((1, 1))
        load = np.bincount(edges[computing], minlength=len(self._situation.capacity))
        return np.maximum(load[edges], 1.0)[:, None]
