"""Seating so many devices, each on an edge at some cuts, with the least strain at one time T.

Where nobody shares an edge, that is an assignment. Otherwise it is NP-hard: a few devices are
searched with a wide beam, and many by moves and swaps from a start.
"""

from typing import NamedTuple

import numpy as np
import scipy

from controller.planners.association import IDLE
from controller.planners.joint.allocation import Allocation, Times
from splitcore.arrays import Floats, Ints, Mask

_FEW, _BEAM = 8, 128
_MOST_SWAPPED, _MOST_MATCHED = 128, 1500
_EFFORT = 10**6
"""A descent's steps times its choices."""


class Association(NamedTuple):
    edges: Ints
    choices: Ints
    """For each device, its place among the options that it was offered."""

    @property
    def taken(self) -> Ints:
        """The seated devices, in the order of their edges."""
        return np.argsort(self.edges, kind="stable")[np.count_nonzero(self.edges == IDLE) :]


class AssociationSearch:
    def __init__(self, budget: Allocation, times: Times, capacity: Ints, limit_s: float) -> None:
        """`times` are by route, option, device and edge."""
        self._budget, self._capacity = budget, capacity
        self._demands, self._possible = budget.demands(times, limit_s)
        self._devices = np.arange(self._possible.shape[1])
        self._pairs = self._devices[:, None], np.arange(len(capacity))
        alone = np.where(self._possible, self._demands.sum(axis=0), np.inf)
        self._cheapest = alone.argmin(axis=0)
        self._alone: Floats = alone[self._cheapest, *self._pairs]
        self.least: Floats = self._alone.min(axis=1)
        """By device: what it asks for where it asks least. Infinite if it fits nowhere."""
        self._narrowed = not (budget.couples and budget.medium_shared)
        if self._narrowed:  # with one thing to share, each pair has one best option
            self._demands = self._demands[:, self._cheapest, *self._pairs][:, None]
            self._possible = np.isfinite(self._alone)[None]

    def pack(self, count: int, must: Mask, start: Association | None = None) -> Association | None:
        """Seats for `count` devices, `must` among them, that meet the limit, if it finds any."""
        if not self._budget.couples:
            seats = self._assigned(count, must, self._capacity)
        elif len(self._devices) <= _FEW:
            seats = self._searched(count, must)
        else:
            seats = self._descended(self._fitted(start, count, must), must)
        if seats is None or not self._budget.suffices(self._loads(seats)):
            return None
        if self._narrowed:
            return Association(seats.edges, self._cheapest[self._devices, seats.edges])
        return seats

    def _own(self, seats: Association) -> Floats:
        own: Floats = self._demands[:, seats.choices, self._devices, seats.edges]
        return np.where(seats.edges != IDLE, own, 0)

    def _loads(self, seats: Association) -> Floats:
        edges = np.maximum(seats.edges, 0)
        return np.array([np.bincount(edges, own, len(self._capacity)) for own in self._own(seats)])

    def _assigned(self, count: int, must: Mask, capacity: Ints) -> Association | None:
        # On shared edges this is only a start, which need not be exact.
        most = _MOST_SWAPPED if self._budget.couples else _MOST_MATCHED
        edges = _assignment(self._alone, capacity, count, must, most)
        if edges is None:
            return None
        return Association(edges, self._cheapest[self._devices, edges] * (not self._narrowed))

    def _fitted(self, start: Association | None, count: int, must: Mask) -> Association | None:
        """The start, with its devices where they can meet the limit, or else an even spread."""
        if start is not None:
            edges, choices = start.edges.copy(), start.choices * (not self._narrowed)
            stuck = ~self._possible[choices, self._devices, edges] & (edges != IDLE)
            choices[stuck] = self._cheapest[stuck, edges[stuck]] * (not self._narrowed)
            loads = np.bincount(edges[edges != IDLE], minlength=len(self._capacity))
            for device in np.flatnonzero(stuck & np.isinf(self._alone[self._devices, edges])):
                free = np.where(loads < self._capacity, self._alone[device], np.inf)
                if free[edge := free.argmin()] == np.inf:
                    break
                loads[[edges[device], edge]] += -1, 1
                edges[device] = edge
                choices[device] = self._cheapest[device, edge] * (not self._narrowed)
            else:
                return Association(edges, choices)
        even = np.minimum(self._capacity, -(-count // len(self._capacity)))
        return self._assigned(count, must, even) or self._assigned(count, must, self._capacity)

    def _searched(self, count: int, must: Mask) -> Association | None:
        """Devices are seated one by one, the most demanding first, in the best few ways so far."""
        options, devices, edge_count = self._possible.shape
        # Sitting out is one more edge, on which nothing is asked for.
        capacity = np.append(self._capacity, devices - count)
        demands = np.zeros((3, options, devices, edge_count + 1))
        possible = np.zeros(demands.shape[1:], bool)
        demands[..., :-1], possible[..., :-1] = self._demands, self._possible
        possible[0, :, -1] = ~must & (count < devices)
        loads, seated = np.zeros((3, 1, edge_count + 1)), np.zeros((1, edge_count + 1), int)
        chosen = np.zeros((2, 1, devices), int)
        for device in np.argsort(-self.least).tolist():
            choices, edges = possible[:, device].nonzero()
            grown = loads[:, :, edges] + demands[:, None, choices, device, edges]
            before = self._budget.strain(loads)
            after = before.sum(axis=1)[:, None] - before[:, edges] + self._budget.strain(grown)
            ways, moves = ((seated < capacity)[:, edges] & (grown[0] < 1)).nonzero()
            if not len(best := np.argsort(after[ways, moves])[:_BEAM]):
                return None
            ways, moves, rows = ways[best], moves[best], np.arange(len(best))
            loads, seated, chosen = loads[:, ways], seated[ways], chosen[:, ways]
            loads[:, rows, edges[moves]] = grown[:, ways, moves]
            seated[rows, edges[moves]] += 1
            chosen[:, :, device] = edges[moves], choices[moves]
        return Association(np.where(chosen[0, 0] == edge_count, IDLE, chosen[0, 0]), chosen[1, 0])

    def _descended(self, seats: Association | None, must: Mask) -> Association | None:
        if seats is None:
            return None
        for _ in range(min(max(_EFFORT // self._possible.size, 3), 30)):
            own, loads = self._own(seats), self._loads(seats)
            here = self._pairs[1] == seats.edges[:, None]
            without = loads[:, None] - own[:, :, None] * here
            rest = self._budget.strain(without)
            joining = self._budget.strain(without[:, None] + self._demands) - rest
            joining[~self._possible] = np.inf
            choices = joining.argmin(axis=0)
            strain = self._budget.strain(loads).sum()
            better = self._moved(seats, choices, joining[choices, *self._pairs], strain)
            if better is None and 1 < len(self._devices) <= _MOST_SWAPPED:
                better = self._swapped(seats, choices, without, must, strain)
            if better is None:
                break
            seats = better
        return seats

    def _moved(
        self, seats: Association, choices: Ints, cost: Floats, strain: float
    ) -> Association | None:
        """Each device would take its best seat. How many may do so at once is found by trial."""
        taken = seats.edges != IDLE
        room = self._capacity - np.bincount(seats.edges[taken], minlength=len(self._capacity))
        staying = cost[self._devices, seats.edges]
        now = self._budget.strain(loads := self._loads(seats))[seats.edges]
        now = now - self._budget.strain(loads[:, seats.edges] - self._own(seats))
        cost[:, room == 0] = np.inf
        targets = np.where(cost.min(axis=1) < staying, cost.argmin(axis=1), seats.edges)
        gains = np.where(taken, now - np.minimum(cost.min(axis=1), staying), 0)
        movers = np.argsort(-gains)[: np.count_nonzero(gains > 1e-5 * strain)]
        arrivals = _ranks(np.where(targets == seats.edges, IDLE, targets)[movers])
        movers = movers[(targets == seats.edges)[movers] | (arrivals < room[targets[movers]])]
        ranks = np.maximum(_ranks(targets[movers]), _ranks(seats.edges[movers]))
        best, tried = None, 0
        while tried < len(movers):
            going = movers[ranks < 4 * ranks[np.argsort(ranks)[tried]] + 1] if tried else movers[:1]
            edges, picked = seats.edges.copy(), seats.choices.copy()
            edges[going], picked[going] = targets[going], choices[going, targets[going]]
            if (
                found := self._budget.strain(self._loads(Association(edges, picked))).sum()
            ) >= strain:
                break
            best, strain, tried = Association(edges, picked), found, len(going)
        return best

    def _swapped(
        self, seats: Association, choices: Ints, without: Floats, must: Mask, strain: float
    ) -> Association | None:
        """Pairs of devices change places, at most one pair on each edge. One may be sitting out."""
        edges, idle = seats.edges, seats.edges == IDLE
        index = choices[:, edges], self._devices[:, None], edges
        vacated = without[:, self._devices, edges]
        replacing = self._budget.strain(vacated[:, None] + self._demands[:, *index])
        replacing -= self._budget.strain(vacated + self._own(seats))
        replacing[~self._possible[index]] = np.inf
        replacing[:, idle] = np.where(must, np.inf, 0)[:, None]
        change = np.where(edges == edges[:, None], np.inf, replacing + replacing.T)
        partners, least = change.argmin(axis=1), change.min(axis=1)
        new, used = Association(edges.copy(), seats.choices.copy()), set[int]()
        places = np.where(idle, ~self._devices, edges).tolist()
        for one in np.argsort(least)[: np.count_nonzero(least < -1e-5 * strain)].tolist():
            other = partners[one]
            if used.isdisjoint(pair := (places[one], places[other])):
                used.update(pair)
                for device, edge in (one, edges[other]), (other, edges[one]):
                    new.edges[device], new.choices[device] = edge, choices[device, edge]
        return new if used else None


def _assignment(cost: Floats, capacity: Ints, count: int, must: Mask, most: int) -> Ints | None:
    """The cheapest edges for `count` devices. Exact up to `most`, or if the quick way fails."""
    edges: Ints = cost.argmin(axis=1)
    least = cost.min(axis=1)
    order = np.lexsort((least, ~must))
    edges[order[count:]] = IDLE
    if np.isinf(least[order[:count]]).any():
        return None
    if (np.bincount(edges[order[:count]], minlength=len(capacity)) <= capacity).all():
        return edges
    slots = np.repeat(np.arange(len(capacity)), np.minimum(capacity, count))
    too_many = len(cost) > _MOST_MATCHED or len(slots) > 4 * _MOST_MATCHED
    if too_many or len(cost) > most:
        found = _in_turn(cost, capacity.copy(), count, must, order)
        if too_many or found is not None:
            return found
    sitting_out = np.broadcast_to(
        np.where(must, np.inf, -1)[:, None], (len(cost), len(cost) - count)
    )
    try:
        _, taken = scipy.optimize.linear_sum_assignment(np.hstack([cost[:, slots], sitting_out]))
    except ValueError:  # scipy's word for there being none
        return None
    edges = np.append(slots, np.full(len(cost) - count, IDLE))[taken]
    return edges if np.count_nonzero(edges != IDLE) == count else None


def _in_turn(cost: Floats, room: Ints, count: int, must: Mask, order: Ints) -> Ints | None:
    """Of the chosen, those with the fewest edges pick first. The others take what is left."""
    edges, closed = np.full(len(cost), IDLE), np.zeros(len(room))
    chosen = order[:count][::-1]
    chosen = chosen[np.argsort(np.isfinite(cost[chosen]).sum(axis=1), kind="stable")]
    for device in [*chosen.tolist(), *order[count:].tolist()]:
        free = cost[device] + closed
        if count and free[edge := free.argmin()] < np.inf:
            edges[device], count, room[edge] = edge, count - 1, room[edge] - 1
            closed[edge] = 0 if room[edge] else np.inf
    return None if count or (edges[must] == IDLE).any() else edges


def _ranks(groups: Ints) -> Ints:
    """How many before each are in its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
