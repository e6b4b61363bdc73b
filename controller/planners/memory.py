"""Makes a built-in planner's plan respect the nodes' memory limits.

Cuts that do not fit a device get a prohibitive cost. An edge's limit couples its devices, so a
plan that exceeds it is repaired greedily: devices move to the cuts that lose the least time per
byte saved, and devices that still do not fit change edge or stay idle.
"""

import dataclasses

import numpy as np

from controller.planners.baselines import Local
from controller.planners.fixed import Fixed
from controller.planners.lscra import equalise
from splitcore.arrays import Floats, Ints, Mask
from splitcore.planning import Assignment, Plan, Planner, Situation

_PROHIBITIVE_FLOPS = 1e24


def plan_within_memory(planner: Planner, situation: Situation) -> Plan:
    if situation.memory is None:
        return planner.plan(situation)
    fits = situation.fits
    stated_cuts = isinstance(planner, Fixed) and planner.cuts is not None
    keeps_cuts = stated_cuts or isinstance(planner, Local)
    plan = planner.plan(situation if keeps_cuts else _with_penalties(situation, fits))
    options = {device: situation.option.get(each.cuts) for device, each in plan.items()}
    if None in options.values() or (stated_cuts and not all(fits[at] for at in options.items())):
        return plan  # validation names the cause
    if keeps_cuts:
        own = np.zeros_like(fits)
        own[list(options), np.array(list(options.values()), int)] = True
        fits = fits & own
    # If nobody is left, validation names what did not fit.
    return _Repair(situation, plan, fits).repair() or plan


def _with_penalties(situation: Situation, fits: Mask) -> Situation:
    penalty, routes = np.where(fits, 0, _PROHIBITIVE_FLOPS), situation.overlapped
    if routes is not None:
        routes = np.concatenate([routes[:1] + penalty, routes[1:]])
    costs = situation.costs._replace(device_flops=situation.costs.device_flops + penalty)
    return dataclasses.replace(situation, costs=costs, overlapped=routes)


class _Repair:
    def __init__(self, situation: Situation, plan: Plan, allowed: Mask) -> None:
        """`allowed` is by device and cuts."""
        assert situation.memory is not None
        self._situation, self._plan, self._allowed = situation, plan, allowed
        self._limit = situation.memory.edge_bytes
        self._needs = np.where(allowed, situation.costs.edge_memory_bytes, np.inf)
        self._leanest: Ints = self._needs.argmin(axis=1)
        self._clusters: list[list[int]] = [[] for _ in situation.capacity]

    def repair(self) -> Plan:
        # The longest-waiting devices are admitted first, so that devices take turns being idle.
        order = sorted(self._plan, key=lambda device: -self._situation.past.waited[device])
        able = [device for device in order if self._allowed[device].any()]
        for device in [d for d in able if not self._admit(d, self._plan[d].edge)]:
            by_speed = np.argsort(self._situation.seconds()[device, :, self._leanest[device]])
            any(self._admit(device, edge) for edge in by_speed.tolist())
        plan: dict[int, Assignment] = {}
        for edge, cluster in enumerate(self._clusters):
            plan |= self._cluster_plan(edge, np.array(cluster)) if cluster else {}
        return plan

    def _admit(self, device: int, edge: int) -> bool:
        """Add the device to the edge if the cluster then fits at its least-memory cuts."""
        cluster = np.array([*self._clusters[edge], device])
        if len(cluster) > self._situation.capacity[edge]:
            return False
        if self._situation.edge_memory_bytes(cluster, self._leanest[cluster]) > self._limit:
            return False
        self._clusters[edge].append(device)
        return True

    def _cluster_plan(self, edge: int, devices: Ints) -> dict[int, Assignment]:
        situation, rows = self._situation, np.arange(len(devices))
        planned = [self._plan[device] for device in devices.tolist()]
        local_s, edge_s = situation.local_s[devices, edge], situation.edge_s[devices, edge]
        seconds = local_s + edge_s * (len(devices) if situation.shared else 1)
        seconds[~self._allowed[devices]] = np.inf
        wanted = np.array([situation.option[each.cuts] for each in planned])
        options = np.where(np.isfinite(seconds[rows, wanted]), wanted, seconds.argmin(axis=1))
        options = self._shrink(devices, options, seconds)
        shares: list[float | None] = [each.share for each in planned]
        if any(shares) and ((options != wanted).any() or any(a.edge != edge for a in planned)):
            found = equalise(local_s[rows, options, None], edge_s[rows, options, None])[1]
            shares = np.maximum(found[:, 0] * (1 - 1e-9), 1e-15).tolist()
        return {
            device: Assignment(edge, situation.cuts[option], share, each.airtime)
            for device, option, share, each in zip(
                devices.tolist(), options.tolist(), shares, planned, strict=True
            )
        }

    def _shrink(self, devices: Ints, options: Ints, seconds: Floats) -> Ints:
        """Change one device's cuts at a time until the edge has room."""
        situation, rows, options = self._situation, np.arange(len(devices)), options.copy()
        assert situation.memory is not None
        needed_bytes = self._needs[devices] + situation.memory.shared_bytes.sum(axis=1)
        while situation.edge_memory_bytes(devices, options) > self._limit:
            saved = needed_bytes[rows, options, None] - needed_bytes
            lost_s = seconds - seconds[rows, options, None]
            if not (saved > 0).any():
                return self._leanest[devices]
            prices = np.divide(lost_s, saved, out=np.full_like(saved, np.inf), where=saved > 0)
            row, option = np.unravel_index(prices.argmin(), prices.shape)
            options[row] = option
        return options
