"""Algorithm 2 of "Context-Aware Online Model Splitting and Device Association for
Semi-Decentralized Federated Learning in Internet of Things", and its exact form.

From a greedy start, the planner takes the best cuts for the association, then the best association
for those cuts, until utility stops rising. A device that is predicted to miss the deadline is not
scheduled.

While some node is under-explored in the current context, and before round kappa, the plan is only
the greedy start, and chooses between two options: no split, or the widest body.
"""

import math
from dataclasses import dataclass

import numpy as np

from controller.planners.association import IDLE
from controller.planners.sd_hfsl_search import Candidate, Search, quick_options
from splitcore.arrays import Ints, Mask
from splitcore.config.fields import Fraction, Whole
from splitcore.planning import Plan, Situation

MAX_PASSES = 20


@dataclass(frozen=True)
class Alternating:
    """Alternates between the best cuts and the best association (SD-HFSL, Algorithm 2)."""

    explore: Whole = 2
    """A node with fewer observations than this in the current context is under-explored."""
    rho: Fraction | None = None
    """Makes that threshold t^rho log t in round t, as the paper's regret bound has it."""
    kappa: Whole = 0

    def plan(self, situation: Situation) -> Plan:
        devices, forced = self._under_explored(situation)
        if devices.any() or (forced != IDLE).any() or situation.round < self.kappa:
            search = Search(situation, quick_options(situation), devices, forced != IDLE)
            edges, choices, _ = search.cut(search.greedy_start(forced))
        else:
            edges, choices, _ = self.exploit(search := Search(situation))
        return search.plan(edges, choices)

    def exploit(self, search: Search) -> Candidate:
        best = search.cut(search.greedy_start())
        for _ in range(MAX_PASSES):
            improved = search.cut(search.associate(best.choices))
            if improved.utility <= best.utility * (1 + 1e-9):
                break
            best, settled = improved, np.array_equal(improved.choices, best.choices)
            if settled:
                break
        return best

    def _under_explored(self, situation: Situation) -> tuple[Mask, Ints]:
        """A mask of under-explored devices, and the edge (or IDLE) that each device must split
        on, so that each under-explored edge gets one.

        Link rates are known, so nothing is tried whose transfers alone would miss the deadline.
        """
        now = situation.round
        enough = self.explore if self.rho is None else max(now**self.rho * math.log(now), 1)
        devices = situation.devices.counts < enough
        edges = np.flatnonzero(situation.edges.counts < enough)
        forced = np.full(len(devices), IDLE)
        if not devices.any() and not len(edges):
            return devices, forced
        quick = situation.among(quick_options(situation))
        reachable = quick.transfer_s + quick.handover_s < quick.deadline_s
        for edge in edges if quick.costs.edge_flops.any() else ():
            if (free := reachable[:, edge, quick.widest] & (forced == IDLE)).any():
                forced[np.where(free, quick.local_s[:, edge, quick.widest], np.inf).argmin()] = edge
        return devices & reachable.any(axis=(1, 2)), forced


@dataclass(frozen=True)
class Matching(Alternating):
    """One assignment, on each pair's best cuts. Where edges are not shared, that is the optimum."""

    def exploit(self, search: Search) -> Candidate:
        return search.cut(search.match())
