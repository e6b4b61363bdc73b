"""The planners that SD-HFSL compares itself with. None of them matches devices to slots."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from controller.planners.association import IDLE, greedy, within_capacity
from controller.planners.sd_hfsl_search import Search, quick_options
from splitcore.errors import SplitbedError
from splitcore.planning import Plan, Situation


@dataclass(frozen=True)
class Greedy:
    """Every device asks for the edge where it would be quickest, whatever the others ask for."""

    overflow: Literal["drop", "random"] = "drop"
    """Whether a full edge's slowest devices stay idle or take random free slots."""
    all_cuts: bool = False
    """Search all cuts, instead of only no split and the widest body."""

    def plan(self, situation: Situation) -> Plan:
        options = None if self.all_cuts else quick_options(situation)
        # Unmeasured devices are exempt from the deadline, or they might never be measured.
        search = Search(situation, options, exempt=situation.devices.counts == 0)
        seconds = search.best_seconds()
        wanted = np.where(np.isfinite(least_s := seconds.min(axis=1)), seconds.argmin(axis=1), IDLE)
        edges = within_capacity(situation, wanted, least_s)
        if self.overflow == "random":
            overflow = np.flatnonzero(edges != wanted)
            room = situation.capacity - np.bincount(edges[edges != IDLE], minlength=len(seconds.T))
            slots = np.repeat(np.arange(len(room)), np.minimum(room, len(overflow)))
            slots = situation.draws.permutation(slots)[: len(overflow)]
            edges[overflow[: len(slots)]] = slots
        return search.plan(*search.cut(edges)[:2])


@dataclass(frozen=True)
class Random:
    """A random edge and the best cuts there, ignoring the deadline. Full edges drop the slowest."""

    def plan(self, situation: Situation) -> Plan:
        count = len(situation.devices.counts)
        edges = situation.draws.integers(len(situation.capacity), size=count)
        load = np.minimum(np.bincount(edges)[edges], situation.capacity[edges])
        on_edge = np.arange(count), edges
        seconds = situation.local_s[on_edge] + situation.edge_s[on_edge] * (
            load[:, None] if situation.shared else 1
        )
        edges = within_capacity(situation, edges, seconds.min(axis=1))
        return Search(situation).plan(edges, seconds.argmin(axis=1))


@dataclass(frozen=True)
class Local:
    """No cooperation: every device trains the whole model, deadline or not, on its best link."""

    def plan(self, situation: Situation) -> Plan:
        if () not in situation.cuts:
            raise SplitbedError("planner local makes no cut, so it needs scheme fl or sd-hfsl")
        whole = situation.among([situation.cuts.index(())])
        devices = range(len(whole.devices.counts))
        edges = greedy(whole, devices, lambda device, _: whole.local_s[device, :, 0])
        return Search(whole).plan(edges, np.zeros_like(edges))
