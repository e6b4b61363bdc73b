"""LSCRA, from "Optimal Resource Allocation for U-Shaped Parallel Split Learning".

A device takes T = local + work / share, where `work` is its time with the whole edge. At the best
shares all devices finish together (Lemma 1), so T solves sum(work / (T - local)) = 1. That is
solved for every cut pair, and the quickest pair wins.

The paper has one edge and no deadline. With several edges, devices are associated greedily and each
edge solves its own cluster. Under a deadline, the slowest devices sit out until the rest meet it.
"""

from dataclasses import dataclass

import numpy as np

from controller.planners.association import greedy
from splitcore.planning import Assignment, Plan, Situation
from splitcore.world import Floats, Ints

_NEWTON_STEPS = 60


@dataclass(frozen=True)
class Lscra:
    def plan(self, situation: Situation) -> Plan:
        options = [c for c, cuts in enumerate(situation.cuts) if cuts] or [0]
        plan: dict[int, Assignment] = {}
        edges = _associate(situation, options)
        for edge in range(len(situation.capacity)):
            plan |= _plan_cluster(situation, edge, np.flatnonzero(edges == edge), options)
        return plan


def equalise(local_s: Floats, work_s: Floats) -> tuple[Floats, Floats]:
    """For each column of devices' times: the least round time, and the shares that reach it."""
    slowest = local_s.max(axis=0)
    # Solving for the time past the slowest local one keeps tiny work from being rounded away.
    lead = slowest - local_s
    idle = ~work_s.any(axis=0)
    work_s = np.maximum(work_s, 1e-100)
    extra = (work_s - lead).max(axis=0)
    for _ in range(_NEWTON_STEPS):
        shares = work_s / (extra + lead)
        total = shares.sum(axis=0)
        if (total < 1 + 1e-12).all():
            break
        # Newton on 1 / total, which is concave: from below, it never overshoots.
        extra = extra + (total - 1) * total / (shares / (extra + lead)).sum(axis=0)
    return slowest + extra, np.where(idle, 1 / len(local_s), shares / total)


def best_option(local_s: Floats, work_s: Floats, limit_s: Floats) -> tuple[int, Floats] | None:
    """The quickest column that meets its limit, with its shares. Bounds rule most columns out."""
    upper = local_s.max(axis=0) + work_s.sum(axis=0)
    lower = np.maximum((local_s + work_s).max(axis=0), local_s.min(axis=0) + work_s.sum(axis=0))
    to_beat = upper[upper <= limit_s].min(initial=np.inf)
    columns = np.flatnonzero(lower <= np.minimum(to_beat, limit_s))
    seconds, shares = equalise(local_s[:, columns], work_s[:, columns])
    if not (meets := seconds <= limit_s[columns]).any():
        return None
    best = np.where(meets, seconds, np.inf).argmin()
    return int(columns[best]), shares[:, best]


def _associate(situation: Situation, options: list[int]) -> Ints:
    count = len(situation.devices.counts)
    if len(situation.capacity) == 1 and situation.capacity[0] >= count:
        return np.zeros(count, dtype=np.int64)
    local_s, edge_s = situation.local_s[:, :, options], situation.edge_s[:, :, options]

    def seconds(device: int, sharers: Floats) -> Floats:
        best: Floats = (local_s[device] + edge_s[device] * sharers[:, None]).min(axis=1)
        return best

    return greedy(situation, range(count), seconds)


def _plan_cluster(situation: Situation, edge: int, devices: Ints, options: list[int]) -> Plan:
    """Admit as many of the edge's devices as can meet the deadline together, quickest first."""
    local_s, work_s = (t[devices, edge][:, options] for t in (situation.local_s, situation.edge_s))
    if not situation.shared:
        local_s, work_s = local_s + work_s, np.zeros_like(work_s)
    handover_s = situation.handover_s[devices, edge][:, options]

    def solve(rows: Ints, deadline_s: float) -> Plan:
        limit_s = deadline_s - handover_s[rows].max(axis=0)
        ends_s = local_s[rows].cumsum(axis=0) if situation.takes_turns else local_s[rows]
        if (found := best_option(ends_s, work_s[rows], limit_s)) is None:
            return {}
        cuts, shares = situation.cuts[options[found[0]]], found[1].tolist()
        return {
            device: Assignment(edge, cuts, share if situation.shared else None)
            for device, share in zip(devices[rows].tolist(), shares, strict=True)
        }

    everyone = np.arange(len(devices))
    if not len(devices) or (plan := solve(everyone, situation.deadline_s)):
        return plan if len(devices) else {}

    # A guess is no reason to leave a device out for ever: one that was never measured gets a try.
    link_s = situation.transfer_s[devices, edge][:, options].min(axis=1)
    unknown = (situation.devices.counts[devices] == 0) | (situation.edges.counts[edge] == 0)
    untried = everyone[unknown & (link_s < situation.deadline_s)]
    order = np.setdiff1d(everyone, untried)
    order = order[np.argsort((local_s + work_s + handover_s)[order].min(axis=1), kind="stable")]
    fits, misses = 0, len(order) + 1
    while misses - fits > 1:
        middle = (fits + misses) // 2
        if found := solve(order[:middle], situation.deadline_s):
            fits, plan = middle, found
        else:
            misses = middle
    return solve(np.concatenate([order[:fits], untried]), np.inf) if len(untried) else plan
