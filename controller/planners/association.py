"""Putting devices on edges: greedily, or by the best assignment."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from splitcore.planning import Situation
from splitcore.world import Floats, Ints

IDLE = -1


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
    edges = np.full(len(situation.devices.counts), IDLE) if edges is None else edges.copy()
    load = np.bincount(edges[edges != IDLE], minlength=len(situation.capacity))
    for device in devices:
        if edges[device] == IDLE:
            sharers: Floats = np.ones(len(load)) + load * situation.shared
            time = np.where(load < situation.capacity, seconds(device, sharers), np.inf)
            time *= 1 + load * situation.takes_turns
            # Among equally quick edges, the emptiest.
            best = np.lexsort((load, time))[0]
            if time[best] < np.inf:
                edges[device] = best
                load[best] += 1
    return edges


def kuhn_munkres(situation: Situation, utility: Callable[[Ints, Floats], Floats]) -> Ints:
    """The association with the most utility, over an edge's capacity in virtual slots.

    `utility(edges, sharers)` is each device's worth in each slot. The k-th slot of a shared edge is
    priced at a k-th of its speed, and where devices take turns at k times the time.
    Slots are opened only as they fill, which loses nothing, since a
    later slot is never worth more than an earlier one.
    """
    count = len(situation.devices.counts)
    slots = np.minimum(situation.capacity, count // len(situation.capacity) + 2)
    while True:
        slot_edges = np.repeat(np.arange(len(slots)), slots)
        ranks = np.arange(len(slot_edges)) - np.repeat(np.cumsum(slots) - slots, slots) + 1.0
        worth = utility(slot_edges, ranks if situation.shared else np.ones(len(ranks)))
        worth = worth / ranks if situation.takes_turns else worth
        devices, taken = linear_sum_assignment(worth, maximize=True)
        useful = worth[devices, taken] > 0
        edges = np.full(count, IDLE)
        edges[devices[useful]] = slot_edges[taken[useful]]
        full = np.bincount(edges[edges != IDLE], minlength=len(slots)) == slots
        if not (full & (slots < situation.capacity)).any():
            return edges
        slots = np.where(full, np.minimum(situation.capacity, 2 * slots), slots)
