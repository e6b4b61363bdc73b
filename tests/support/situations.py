"""Random situations for planners, and a device's time worked out by hand."""

import itertools
import math

import numpy as np

from splitcore.planning import Costs, Estimates, Situation


def random_situation(
    seed, devices, edges=1, *, unsplit=False, capacity=None, shared=True, deadline_s=math.inf
):
    draws = np.random.default_rng(seed)
    blocks = int(draws.integers(3, 7))
    flops, sizes = 10 ** draws.uniform(6, 9, blocks), 10 ** draws.uniform(2, 6, blocks + 1)
    cuts = list(itertools.combinations(range(1, blocks), 2))
    on_edge = [flops[i:j].sum() for i, j in cuts] + [0] * unsplit
    crossing = [sizes[i] + sizes[j] for i, j in cuts] + [0] * unsplit
    batches = draws.uniform(0.5, 2, (devices, 1))
    edge_flops, moved = batches * on_edge, batches * crossing
    return Situation(
        round=1,
        cuts=cuts + [()] * unsplit,
        costs=Costs(batches * flops.sum() - edge_flops, edge_flops, moved, moved, *[0 * moved] * 3),
        devices=Estimates(10 ** draws.uniform(8.5, 10, devices), np.full(devices, np.inf)),
        edges=Estimates(10 ** draws.uniform(9.5, 11, edges), np.full(edges, np.inf)),
        uplink_bps=10 ** draws.uniform(6, 8, (devices, edges)),
        downlink_bps=10 ** draws.uniform(6, 8, (devices, edges)),
        capacity=np.full(edges, capacity or devices),
        shared=shared,
        deadline_s=deadline_s,
    )


def seconds(situation, device, edge, cuts, share):
    costs, at = situation.costs, (device, situation.cuts.index(cuts))
    return (
        costs.device_flops[at] / situation.devices.flops_per_s[device]
        + costs.up_bytes[at] * 8 / situation.uplink_bps[device, edge]
        + costs.down_bytes[at] * 8 / situation.downlink_bps[device, edge]
        + costs.edge_flops[at] / (share * situation.edges.flops_per_s[edge])
    )


def times(situation, plan):
    """By device. Shares that the plan leaves open are even among an edge's split devices."""
    result = {}
    for device, (edge, cuts, share, _) in plan.items():
        sharers = sum(1 for other in plan.values() if other.edge == edge and other.cuts)
        even = 1 / max(sharers, 1) if situation.shared else 1
        result[device] = seconds(situation, device, edge, cuts, share or even)
    return result
