"""Converts the planners' cost arrays (work, bytes and numbers of transfers) to seconds.

`resource_seconds` times chosen assignments, and `time_table` times every assignment at once. They
round differently, so using one in place of the other changes the last bits of planned shares.
"""

from typing import NamedTuple

import numpy as np

from splitcore.arrays import Floats

Term = tuple[Floats, Floats]
"""Amounts, shape (devices, cuts), and seconds per unit, broadcastable to (devices, edges)."""


class ResourceSeconds(NamedTuple):
    """Seconds on each resource, with the whole edge and the stated link rates."""

    unshared: Floats
    """Device computation, edge switch and propagation delay, which no share shortens."""
    edge: Floats
    link: Floats


def resource_seconds(
    amounts: Floats,
    device_flops_per_s: Floats,
    edge_flops_per_s: Floats,
    uplink_bps: Floats,
    downlink_bps: Floats,
    delay_s: Floats | None,
    switch_s: Floats | float,
) -> ResourceSeconds:
    """The first axis of `amounts` is the first five fields of `Costs`. The rest broadcast."""
    device_flops, edge_flops, up_bytes, down_bytes, transfers = amounts
    unshared = device_flops / device_flops_per_s + switch_s
    if delay_s is not None:
        unshared += transfers * delay_s
    link = up_bytes * (8 / uplink_bps) + down_bytes * (8 / downlink_bps)
    return ResourceSeconds(unshared, edge_flops / edge_flops_per_s, link)


def time_table(terms: list[Term], edge_count: int) -> Floats:
    """The sum of amount * seconds per unit over the terms. Shape (devices, edges, cuts).

    The cuts axis is outermost in memory, because planners mostly reduce over it or index it.
    """
    (amounts, unit_s), *others = terms
    total = np.empty((*amounts.T.shape, edge_count))
    np.multiply(amounts.T[:, :, None], unit_s, out=total)
    for amounts, unit_s in others:
        total += amounts.T[:, :, None] * unit_s
    return total.transpose(1, 2, 0)
