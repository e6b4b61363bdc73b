"""Device-to-edge association: greedy, or optimal by the Kuhn-Munkres algorithm."""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from splitcore.arrays import Floats, Ints
from splitcore.errors import SplitbedError
from splitcore.planning import Situation

IDLE = -1
MAX_MATCHED = 5000
"""The most devices for Kuhn-Munkres, whose memory is quadratic in their number."""


def greedy(
    situation: Situation,
    devices: Iterable[int],
    seconds: Callable[[int, Floats], Floats],
    edges: Ints | None = None,
) -> Ints:
    """Each device in turn takes the edge with room where it is quickest, and else stays idle.

    `seconds(device, sharers)` is its time on each edge if that many divide the edge's speed, or
    infinity. `edges` may place some devices beforehand.
    """
    placed = [IDLE] * len(situation.devices.counts) if edges is None else edges.tolist()
    capacity = situation.capacity.tolist()
    load, sharers, penalty = [0] * len(capacity), np.ones(len(capacity)), np.ones(len(capacity))
    # Among equally quick edges, the emptiest wins. Where devices take turns, each adds to the wait.
    crowding = 1.0 if situation.takes_turns else 1e-12

    def assign(edge: int) -> None:
        load[edge] += 1
        sharers[edge] += situation.shared
        penalty[edge] = 1 + crowding * load[edge] if load[edge] < capacity[edge] else np.inf

    for edge in placed:
        if edge != IDLE:
            assign(edge)
    for device in devices:
        if placed[device] == IDLE:
            time = seconds(device, sharers) * penalty
            if time[best := int(time.argmin())] < np.inf:
                placed[device] = best
                assign(best)
    return np.array(placed)


def check_matchable(devices: int, subject: str) -> None:
    if devices > MAX_MATCHED:
        raise SplitbedError(
            f"{subject} solves an assignment, which takes at most {MAX_MATCHED:,} devices, not "
            f"{devices:,}; use joint, greedy or lscra, with no regret"
        )


def kuhn_munkres(situation: Situation, utility: Callable[[float], Floats]) -> Ints:
    """The association with the most utility, over an edge's capacity in virtual slots.

    `utility(sharers)` is each device's worth on each edge. The k-th slot of a shared edge is priced
    at a k-th of its speed, and where devices take turns at k times the time. Slots are opened only
    as they fill, which loses nothing, since a later slot is never worth more than an earlier one.
    """
    count, capacity = len(situation.devices.counts), situation.capacity
    slots = np.minimum(capacity, count // len(capacity) + 2)
    while True:
        slot_edges = np.repeat(np.arange(len(slots)), slots)
        ranks = np.arange(len(slot_edges)) - np.repeat(np.cumsum(slots) - slots, slots)
        if situation.shared:
            by_rank = np.stack([utility(rank + 1.0) for rank in range(slots.max())], axis=1)
            utilities = by_rank[:, ranks, slot_edges]
        else:
            utilities = utility(1.0)[:, slot_edges] / (1 + ranks * situation.takes_turns)
        # The solver adds one row at a time. High-utility rows are seldom reassigned later.
        order = np.argsort(-utilities.max(axis=1), kind="stable")
        rows, taken = scipy.optimize.linear_sum_assignment(utilities[order], maximize=True)
        devices = order[rows]
        useful = utilities[devices, taken] > 0
        edges = np.full(count, IDLE)
        edges[devices[useful]] = slot_edges[taken[useful]]
        full = np.bincount(edges[edges != IDLE], minlength=len(slots)) == slots
        if not (full & (slots < capacity)).any():
            return edges
        slots = np.where(full, np.minimum(capacity, 2 * slots), slots)


def within_capacity(situation: Situation, edges: Ints, seconds: Floats) -> Ints:
    """Each edge keeps its quickest devices, and those beyond its capacity are idle."""
    order = np.lexsort((seconds, edges))
    ranks = np.arange(len(edges)) - np.searchsorted(edges[order], edges[order])
    kept = edges.copy()
    kept[order[ranks >= situation.capacity[edges[order]]]] = IDLE
    return kept
