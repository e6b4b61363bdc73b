"""Chooses edges and cuts for a given number of devices, to meet a time limit T.

With unshared edges this is a linear assignment problem. Otherwise it is NP-hard: a few devices
get a beam search, and many get a local search by moves and swaps.
"""

from typing import NamedTuple

import numpy as np
import scipy

from controller.planners.association import IDLE
from controller.planners.joint.allocation import Allocation, Times
from splitcore.arrays import Floats, Ints, Mask

_MAX_BEAM_DEVICES, _BEAM_WIDTH = 8, 128
_MAX_SWAPPED, _MAX_MATCHED = 128, 1500
_EFFORT = 10**6
"""A limit on the local search's iterations * table size."""


class Association(NamedTuple):
    """Each device's edge (or IDLE) and cuts. Both arrays have shape (devices,)."""

    edges: Ints
    choices: Ints
    """An index into the device's shortlist of options."""

    @property
    def scheduled(self) -> Ints:
        """The devices that are not idle, sorted by edge."""
        return np.argsort(self.edges, kind="stable")[np.count_nonzero(self.edges == IDLE) :]


class AssociationSearch:
    """Searches for the association with the least overload cost at one time limit."""

    def __init__(
        self, allocation: Allocation, times: Times, capacity: Ints, limit_s: float
    ) -> None:
        """`times` are by route, option, device and edge."""
        self._allocation, self._capacity = allocation, capacity
        self._demands, self._possible = allocation.demands(times, limit_s)
        self._devices = np.arange(self._possible.shape[1])
        self._pairs = self._devices[:, None], np.arange(len(capacity))
        alone = np.where(self._possible, self._demands.sum(axis=0), np.inf)
        self._cheapest = alone.argmin(axis=0)
        self._alone: Floats = alone[self._cheapest, *self._pairs]
        self.least: Floats = self._alone.min(axis=1)
        """Each device's smallest demand over edges and cuts. Infinite if it fits nowhere."""
        self._narrowed = not (allocation.is_coupled and allocation.medium_shared)
        if self._narrowed:  # with one thing to share, each pair has one best option
            self._demands = self._demands[:, self._cheapest, *self._pairs][:, None]
            self._possible = np.isfinite(self._alone)[None]

    def find(
        self, count: int, required: Mask, start: Association | None = None
    ) -> Association | None:
        """A feasible association of `count` devices that includes the `required`, or None."""
        if not self._allocation.is_coupled:
            association = self._solve_assignment(count, required, self._capacity)
        elif len(self._devices) <= _MAX_BEAM_DEVICES:
            association = self._beam_search(count, required)
        else:
            association = self._local_search(self._initial(start, count, required), required)
        if association is None or not self._allocation.is_feasible(self._loads(association)):
            return None
        if self._narrowed:
            return Association(association.edges, self._cheapest[self._devices, association.edges])
        return association

    def _device_demands(self, association: Association) -> Floats:
        own: Floats = self._demands[:, association.choices, self._devices, association.edges]
        return np.where(association.edges != IDLE, own, 0)

    def _loads(self, association: Association) -> Floats:
        edges = np.maximum(association.edges, 0)
        return np.array(
            [
                np.bincount(edges, own, len(self._capacity))
                for own in self._device_demands(association)
            ]
        )

    def _solve_assignment(self, count: int, required: Mask, capacity: Ints) -> Association | None:
        # On shared edges this is only a start, which need not be exact.
        most = _MAX_SWAPPED if self._allocation.is_coupled else _MAX_MATCHED
        edges = _assignment(self._alone, capacity, count, required, most)
        if edges is None:
            return None
        return Association(edges, self._cheapest[self._devices, edges] * (not self._narrowed))

    def _initial(self, start: Association | None, count: int, required: Mask) -> Association | None:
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
        return self._solve_assignment(count, required, even) or self._solve_assignment(
            count, required, self._capacity
        )

    def _beam_search(self, count: int, required: Mask) -> Association | None:
        """Assign devices one by one, most demanding first, keeping the best partial solutions."""
        options, devices, edge_count = self._possible.shape
        # Sitting out is one more edge, on which nothing is asked for.
        capacity = np.append(self._capacity, devices - count)
        demands = np.zeros((3, options, devices, edge_count + 1))
        possible = np.zeros(demands.shape[1:], bool)
        demands[..., :-1], possible[..., :-1] = self._demands, self._possible
        possible[0, :, -1] = ~required & (count < devices)
        loads, counts = np.zeros((3, 1, edge_count + 1)), np.zeros((1, edge_count + 1), int)
        chosen = np.zeros((2, 1, devices), int)
        for device in np.argsort(-self.least).tolist():
            choices, edges = possible[:, device].nonzero()
            grown = loads[:, :, edges] + demands[:, None, choices, device, edges]
            before = self._allocation.overload_cost(loads)
            after = (
                before.sum(axis=1)[:, None]
                - before[:, edges]
                + self._allocation.overload_cost(grown)
            )
            beams, moves = ((counts < capacity)[:, edges] & (grown[0] < 1)).nonzero()
            if not len(best := np.argsort(after[beams, moves])[:_BEAM_WIDTH]):
                return None
            beams, moves, rows = beams[best], moves[best], np.arange(len(best))
            loads, counts, chosen = loads[:, beams], counts[beams], chosen[:, beams]
            loads[:, rows, edges[moves]] = grown[:, beams, moves]
            counts[rows, edges[moves]] += 1
            chosen[:, :, device] = edges[moves], choices[moves]
        return Association(np.where(chosen[0, 0] == edge_count, IDLE, chosen[0, 0]), chosen[1, 0])

    def _local_search(self, association: Association | None, required: Mask) -> Association | None:
        if association is None:
            return None
        for _ in range(min(max(_EFFORT // self._possible.size, 3), 30)):
            own, loads = self._device_demands(association), self._loads(association)
            here = self._pairs[1] == association.edges[:, None]
            without = loads[:, None] - own[:, :, None] * here
            rest = self._allocation.overload_cost(without)
            joining = self._allocation.overload_cost(without[:, None] + self._demands) - rest
            joining[~self._possible] = np.inf
            choices = joining.argmin(axis=0)
            overload_cost = self._allocation.overload_cost(loads).sum()
            better = self._try_moves(
                association, choices, joining[choices, *self._pairs], overload_cost
            )
            if better is None and 1 < len(self._devices) <= _MAX_SWAPPED:
                better = self._try_swaps(association, choices, without, required, overload_cost)
            if better is None:
                break
            association = better
        return association

    def _try_moves(
        self, association: Association, choices: Ints, cost: Floats, overload_cost: float
    ) -> Association | None:
        """Move devices to their best edge and cuts, in growing batches while the cost falls."""
        scheduled = association.edges != IDLE
        room = self._capacity - np.bincount(
            association.edges[scheduled], minlength=len(self._capacity)
        )
        staying = cost[self._devices, association.edges]
        now = self._allocation.overload_cost(loads := self._loads(association))[association.edges]
        now = now - self._allocation.overload_cost(
            loads[:, association.edges] - self._device_demands(association)
        )
        cost[:, room == 0] = np.inf
        targets = np.where(cost.min(axis=1) < staying, cost.argmin(axis=1), association.edges)
        gains = np.where(scheduled, now - np.minimum(cost.min(axis=1), staying), 0)
        movers = np.argsort(-gains)[: np.count_nonzero(gains > 1e-5 * overload_cost)]
        arrivals = _ranks(np.where(targets == association.edges, IDLE, targets)[movers])
        movers = movers[(targets == association.edges)[movers] | (arrivals < room[targets[movers]])]
        ranks = np.maximum(_ranks(targets[movers]), _ranks(association.edges[movers]))
        best, tried = None, 0
        while tried < len(movers):
            going = movers[ranks < 4 * ranks[np.argsort(ranks)[tried]] + 1] if tried else movers[:1]
            edges, picked = association.edges.copy(), association.choices.copy()
            edges[going], picked[going] = targets[going], choices[going, targets[going]]
            if (
                found := self._allocation.overload_cost(
                    self._loads(Association(edges, picked))
                ).sum()
            ) >= overload_cost:
                break
            best, overload_cost, tried = Association(edges, picked), found, len(going)
        return best

    def _try_swaps(
        self,
        association: Association,
        choices: Ints,
        without: Floats,
        required: Mask,
        overload_cost: float,
    ) -> Association | None:
        """Pairs of devices change places, at most one pair on each edge. One may be sitting out."""
        edges, idle = association.edges, association.edges == IDLE
        index = choices[:, edges], self._devices[:, None], edges
        vacated = without[:, self._devices, edges]
        replacing = self._allocation.overload_cost(vacated[:, None] + self._demands[:, *index])
        replacing -= self._allocation.overload_cost(vacated + self._device_demands(association))
        replacing[~self._possible[index]] = np.inf
        replacing[:, idle] = np.where(required, np.inf, 0)[:, None]
        change = np.where(edges == edges[:, None], np.inf, replacing + replacing.T)
        partners, least = change.argmin(axis=1), change.min(axis=1)
        new, used = Association(edges.copy(), association.choices.copy()), set[int]()
        places = np.where(idle, ~self._devices, edges).tolist()
        for one in np.argsort(least)[: np.count_nonzero(least < -1e-5 * overload_cost)].tolist():
            other = partners[one]
            if used.isdisjoint(pair := (places[one], places[other])):
                used.update(pair)
                for device, edge in (one, edges[other]), (other, edges[one]):
                    new.edges[device], new.choices[device] = edge, choices[device, edge]
        return new if used else None


def _assignment(cost: Floats, capacity: Ints, count: int, required: Mask, most: int) -> Ints | None:
    """The cheapest edges for `count` devices. Exact up to `most`, or if the quick way fails."""
    edges: Ints = cost.argmin(axis=1)
    least = cost.min(axis=1)
    order = np.lexsort((least, ~required))
    edges[order[count:]] = IDLE
    if np.isinf(least[order[:count]]).any():
        return None
    if (np.bincount(edges[order[:count]], minlength=len(capacity)) <= capacity).all():
        return edges
    slots = np.repeat(np.arange(len(capacity)), np.minimum(capacity, count))
    too_many = len(cost) > _MAX_MATCHED or len(slots) > 4 * _MAX_MATCHED
    if too_many or len(cost) > most:
        found = _greedy_assignment(cost, capacity.copy(), count, required, order)
        if too_many or found is not None:
            return found
    sitting_out = np.broadcast_to(
        np.where(required, np.inf, -1)[:, None], (len(cost), len(cost) - count)
    )
    try:
        _, columns = scipy.optimize.linear_sum_assignment(np.hstack([cost[:, slots], sitting_out]))
    except ValueError:  # no feasible assignment
        return None
    edges = np.append(slots, np.full(len(cost) - count, IDLE))[columns]
    return edges if np.count_nonzero(edges != IDLE) == count else None


def _greedy_assignment(
    cost: Floats, room: Ints, count: int, required: Mask, order: Ints
) -> Ints | None:
    """Assign the first `count` of `order`, fewest feasible edges first, then any others."""
    edges, closed = np.full(len(cost), IDLE), np.zeros(len(room))
    chosen = order[:count][::-1]
    chosen = chosen[np.argsort(np.isfinite(cost[chosen]).sum(axis=1), kind="stable")]
    for device in [*chosen.tolist(), *order[count:].tolist()]:
        free = cost[device] + closed
        if count and free[edge := free.argmin()] < np.inf:
            edges[device], count, room[edge] = edge, count - 1, room[edge] - 1
            closed[edge] = 0 if room[edge] else np.inf
    return None if count or (edges[required] == IDLE).any() else edges


def _ranks(groups: Ints) -> Ints:
    """For each element, the number of earlier elements in its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
