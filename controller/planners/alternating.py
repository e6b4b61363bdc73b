"""Algorithm 2 of "Context-Aware Online Model Splitting and Device Association for
Semi-Decentralized Federated Learning in Internet of Things".

A plan's utility is the sum of 1 / time over its devices. From a greedy start, the planner takes the
best cuts for the association, then the best association for those cuts, until utility stops rising.
A device that is predicted to miss the deadline is not scheduled.

While some node is under-explored in the current context, and before round kappa, the plan is only
the greedy start, and chooses between two options: no split, or the widest body.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from controller.planners.association import IDLE, greedy, kuhn_munkres
from splitcore.fields import Whole
from splitcore.planning import Assignment, Plan, Situation
from splitcore.world import Floats, Ints

MAX_PASSES = 20

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Alternating:
    explore: Whole = 2
    """A node with fewer observations than this in the current context is under-explored."""
    kappa: Whole = 0

    def plan(self, situation: Situation) -> Plan:
        quick = [c for c, cuts in enumerate(situation.cuts) if not cuts or c == situation.widest]
        devices, forced = self._under_explored(situation, quick)
        if devices.any() or (forced != IDLE).any() or situation.round < self.kappa:
            search = _Search(situation, quick, exempt=devices, forced=forced != IDLE)
            return search.plan(*search.cut(search.greedy_start(forced))[:2])

        nobody = np.zeros_like(devices)
        search = _Search(situation, list(range(len(situation.cuts))), nobody, nobody)
        edges, choices, utility = search.cut(search.greedy_start(None))
        for _ in range(MAX_PASSES):
            improved = search.cut(search.associate(choices))
            if improved[2] <= utility * (1 + 1e-9):
                break
            edges, choices, utility = improved
        return search.plan(edges, choices)

    def _under_explored(self, situation: Situation, quick: list[int]) -> tuple[Mask, Ints]:
        """The devices that need a try, and one split device for each edge that needs one.

        Link rates are known, so nothing is tried whose transfers alone would miss the deadline.
        """
        devices = situation.devices.counts < self.explore
        edges = np.flatnonzero(situation.edges.counts < self.explore)
        forced = np.full(len(devices), IDLE)
        if not devices.any() and not len(edges):
            return devices, forced
        reachable = situation.transfer_s + situation.handover_s < situation.deadline_s
        for edge in edges:
            free = reachable[:, edge, situation.widest] & (forced == IDLE)
            if free.any() and situation.costs.edge_flops[:, situation.widest].any():
                seconds = situation.local_s[:, edge, situation.widest]
                forced[np.where(free, seconds, np.inf).argmin()] = edge
        return devices & reachable[:, :, quick].any(axis=(1, 2)), forced


class _Search:
    """The two halves of the problem, eq. 31 and 32, over some of the options for cuts."""

    def __init__(self, situation: Situation, options: list[int], exempt: Mask, forced: Mask):
        """`exempt` devices may miss the deadline. So may `forced` ones, and those must split."""
        self._situation, self._first = situation, exempt
        self._cuts = [situation.cuts[option] for option in options]
        self._splits = np.array([bool(cuts) for cuts in self._cuts])
        self._devices = np.arange(len(exempt))
        self._local_s = situation.local_s[:, :, options]
        self._edge_s = situation.edge_s[:, :, options]
        self._limit_s = situation.deadline_s - situation.handover_s[:, :, options]
        tried = exempt | forced
        reachable = situation.transfer_s[tried][:, :, options] < self._limit_s[tried]
        self._limit_s[tried] = np.where(reachable, np.inf, 0)
        self._limit_s[forced] = np.where(self._splits, self._limit_s[forced], 0)

    def greedy_start(self, placed: Ints | None) -> Ints:
        def seconds(device: int, sharers: Floats) -> Floats:
            best: Floats = self._seconds((device,), sharers[:, None]).min(axis=1)
            return best

        order = np.argsort(~self._first, kind="stable")
        return greedy(self._situation, order.tolist(), seconds, placed)

    def cut(self, edges: Ints) -> tuple[Ints, Ints, float]:
        """Each device's best cuts on its edge. Returns who stays, their choices and the utility."""
        edges = edges.copy()
        while True:
            # Choices are made as if everyone on the edge splits, so no share is ever overestimated.
            seconds = self._seconds((self._devices, edges), self._sharers(edges, edges != IDLE))
            choices = seconds.argmin(axis=1)
            least_s = seconds.min(axis=1)
            ends_s = least_s + self._waits_s(edges, least_s)
            in_time = np.isfinite(least_s) & (
                ends_s <= self._limit_s[self._devices, edges, choices]
            )
            missing = (edges != IDLE) & ~in_time
            if not missing.any():
                break
            # One at a time from each edge, since each that leaves frees a share for the rest.
            edges[np.flatnonzero(missing)[np.unique(edges[missing], return_index=True)[1]]] = IDLE
        sharers = self._sharers(edges, (edges != IDLE) & self._splits[choices])[:, 0]
        seconds = self._seconds((self._devices, edges, choices), sharers)
        # An idle device comes back, if at all, with the cuts that suit it best anywhere.
        idle = np.flatnonzero(edges == IDLE)
        choices[idle] = self._seconds((idle,), np.ones(1)).min(axis=1).argmin(axis=1)
        ends_s = seconds + self._waits_s(edges, seconds)
        return edges, choices, float((1 / ends_s[edges != IDLE]).sum())

    def associate(self, choices: Ints) -> Ints:
        def utility(slot_edges: Ints, sharers: Floats) -> Floats:
            index = self._devices[:, None], slot_edges[None, :], choices[:, None]
            return 1 / self._seconds(index, sharers)

        return kuhn_munkres(self._situation, utility)

    def plan(self, edges: Ints, choices: Ints) -> Plan:
        return {
            device: Assignment(edge, self._cuts[choice])
            for device, (edge, choice) in enumerate(zip(edges.tolist(), choices, strict=True))
            if edge != IDLE
        }

    def _waits_s(self, edges: Ints, seconds: Floats) -> Floats:
        """Where devices take turns: each one's wait, if those to be tried and the quickest lead."""
        waits_s = np.zeros(len(edges))
        for edge in range(len(self._situation.capacity)) if self._situation.takes_turns else ():
            own = np.flatnonzero((edges == edge) & np.isfinite(seconds))
            own = own[np.lexsort((seconds[own], ~self._first[own]))]
            waits_s[own] = seconds[own].cumsum() - seconds[own]
        return waits_s

    def _seconds(self, index: tuple[int | Ints, ...], sharers: Floats) -> Floats:
        """Predicted times at an index of (device, edge, option). A miss takes for ever."""
        seconds = self._local_s[index] + self._edge_s[index] * sharers
        return np.where(seconds <= self._limit_s[index], seconds, np.inf)

    def _sharers(self, edges: Ints, computing: Mask) -> Floats:
        """For each device, as a column: among how many its edge's speed is divided."""
        if not self._situation.shared:
            return np.ones((len(edges), 1))
        load = np.bincount(edges[computing], minlength=len(self._situation.capacity))
        return np.maximum(load[edges], 1.0)[:, None]
