"""LSCRA, from "Optimal Resource Allocation for U-Shaped Parallel Split Learning".

A device takes T = local + work / share, where `work` is its time with the whole edge. At the best
shares all devices finish together (Lemma 1), so T solves sum(work / (T - local)) = 1. That is
solved for every cut pair, and the quickest pair wins.

The paper has one edge and no deadline. With several edges, devices are associated greedily and each
edge solves its own cluster. Under a deadline, the slowest devices sit out until the rest meet it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from controller.planners.association import greedy
from splitcore.arrays import Floats, Ints
from splitcore.planning import Assignment, Plan, Situation

_NEWTON_STEPS = 60


@dataclass(frozen=True)
class Lscra:
    """The best common cuts for each edge's devices, with optimal shares of the edge."""

    rank: ClassVar[int] = 0
    """Which cuts to take: 0 is the best under optimal shares."""
    allocates: ClassVar[bool] = True

    def plan(self, situation: Situation) -> Plan:
        if any(situation.cuts) and not all(situation.cuts):
            situation = situation.among([c for c, cuts in enumerate(situation.cuts) if cuts])
        count = len(situation.devices.counts)
        if len(situation.capacity) == 1 and situation.capacity[0] >= count:
            return self._plan_cluster(situation, 0, slice(None))

        def seconds(device: int, sharers: Floats) -> Floats:
            on_edge = situation.edge_s[device] * sharers[:, None]
            best: Floats = (situation.local_s[device] + on_edge).min(axis=1)
            return best

        edges = greedy(situation, range(count), seconds)
        plan: dict[int, Assignment] = {}
        for edge in np.unique(edges[edges >= 0]).tolist():
            plan.update(self._plan_cluster(situation, edge, np.flatnonzero(edges == edge)))
        return plan

    def _plan_cluster(self, situation: Situation, edge: int, members: Ints | slice) -> Plan:
        """Admit as many of the edge's devices as can meet the deadline together, quickest first."""
        devices = np.arange(len(situation.devices.counts))[members]
        local_s, work_s = situation.local_s[members, edge], situation.edge_s[members, edge]
        if not situation.shared:
            local_s, work_s = local_s + work_s, np.zeros_like(work_s)

        def solve(rows: Ints | slice, deadline_s: float) -> Plan:
            limit_s = np.full(len(situation.cuts), deadline_s)
            if deadline_s < np.inf:
                limit_s -= situation.handover_s[devices[rows], edge].max(axis=0)
            ends_s = local_s[rows].cumsum(axis=0) if situation.takes_turns else local_s[rows]
            if (found := best_option(ends_s, work_s[rows], limit_s, self.rank)) is None:
                return {}
            cuts, ids = situation.cuts[found[0]], devices[rows].tolist()
            if not (situation.shared and self.allocates):
                return dict.fromkeys(ids, Assignment(edge, cuts))
            return dict(zip(ids, Assignment.each(edge, cuts, found[1].tolist()), strict=True))

        if plan := solve(slice(None), situation.deadline_s):
            return plan

        # Unmeasured devices are scheduled anyway, or they might never be measured.
        link_s = situation.transfer_s[members, edge].min(axis=1)
        unknown = (situation.devices.counts[members] == 0) | (situation.edges.counts[edge] == 0)
        tried = unknown & (link_s < situation.deadline_s)
        alone_s = (local_s + work_s + situation.handover_s[members, edge]).min(axis=1)
        order = np.flatnonzero(~tried)[np.argsort(alone_s[~tried], kind="stable")]
        fits, misses = 0, len(order) + 1
        while misses - fits > 1:
            middle = (fits + misses) // 2
            if found := solve(order[:middle], situation.deadline_s):
                fits, plan = middle, found
            else:
                misses = middle
        return (
            solve(np.append(order[:fits], np.flatnonzero(tried)), np.inf) if tried.any() else plan
        )


@dataclass(frozen=True)
class Even(Lscra):
    """Benchmark a: LSCRA's cuts, with even shares."""

    allocates = False


@dataclass(frozen=True)
class EvenSecond(Even):
    """Benchmark b: the second-best cuts, with even shares."""

    rank = 1


def equalise(local_s: Floats, work_s: Floats) -> tuple[Floats, Floats]:
    """The least round time per option, shape (cuts,), and the shares that reach it.

    The inputs and the shares have shape (devices, cuts).
    """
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


def best_option(
    local_s: Floats, work_s: Floats, limit_s: Floats, rank: int
) -> tuple[int, Floats] | None:
    """The column of this rank among those that meet their limits, with its shares.

    Bounds rule most columns out. The slowest device needs more than its local time, and by Jensen's
    inequality all need at least the work-weighted mean of theirs, plus all the work.
    """
    slowest, work = local_s.max(axis=0), work_s.sum(axis=0)
    upper = slowest + work
    weighted = np.einsum("dc,dc->c", local_s, work_s) / np.maximum(work, 1e-100)
    lower = np.maximum(slowest, weighted + work) * (1 - 1e-9)
    sure = np.sort(upper[upper <= limit_s])
    to_beat = sure[rank] if rank < len(sure) else np.inf
    columns = np.flatnonzero(lower <= np.minimum(to_beat, limit_s))
    seconds, shares = equalise(*(np.asfortranarray(each[:, columns]) for each in (local_s, work_s)))
    if not len(meeting := np.flatnonzero(seconds <= limit_s[columns])):
        return None
    best = meeting[np.argsort(seconds[meeting], kind="stable")][: rank + 1][-1]
    return int(columns[best]), shares[:, best]
