"""Builds the `Situation` that a planner is given, and calls the planner."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from controller.planners import PLANNERS
from controller.planners.memory import plan_within_memory
from controller.planning import cost_arrays
from controller.planning.validation import PlanValidator
from splitcore.arrays import ByRole, Floats, Ints
from splitcore.config.scenario import Scenario
from splitcore.planning import Costs, Estimates, MemoryLimits, Past, Planner, Situation
from splitcore.schedule.builder import ScheduleBuilder, exchange_s
from splitcore.schedule.energy import energy_j, power_w
from splitcore.schedule.steps import Plan
from splitcore.world.world import Conditions


class SituationBuilder:
    """Computes a run's cost arrays once, and selects each round's present nodes from them."""

    def __init__(self, scenario: Scenario, builder: ScheduleBuilder, delay_s: Floats) -> None:
        self._scenario, self._builder = scenario, builder
        self._delay_s = delay_s if delay_s.any() else None
        self._validator = validator = PlanValidator(scenario, builder)
        self._cuts, self._option = validator.cuts, validator.option

        rows = {kind: row for row, kind in enumerate(dict.fromkeys(builder.kinds))}
        kinds, of_device = list(rows), np.array([rows[kind] for kind in builder.kinds])
        totals = cost_arrays.totals(builder, self._cuts, kinds)
        # In memory the cuts lie outermost, as in the situation's times.
        self._totals = totals.transpose(0, 2, 1).take(of_device, axis=2).transpose(0, 2, 1)
        self._routes: Floats | None = None
        if builder.overlaps:
            routes = cost_arrays.routes(builder, self._cuts, kinds, totals)
            self._routes = routes[:, :, of_device]
        linked = scenario.edges.count > 1 and scenario.edges.topology not in ("none", ())
        exchanged = (builder.weight_bytes(builder.exchanged_blocks(cuts)) for cuts in self._cuts)
        self._exchange_s = linked * np.array([exchange_s(scenario, size) for size in exchanged])
        self._moves: dict[int, Floats] = {}
        peaks = np.array([[builder.memory(cuts, kind) for cuts in self._cuts] for kind in kinds])
        self._peaks = peaks.transpose(2, 0, 1)[:, of_device]
        self._limits = self._memory_limits()
        self._power_w = power_w(scenario)

    def plan(self, planner: Planner, situation: Situation, present: ByRole[list[int]]) -> Plan:
        """The planner's plan, by device id and edge id, with every share filled in."""
        built_in = type(planner) in PLANNERS.values()
        plan = plan_within_memory(planner, situation) if built_in else planner.plan(situation)
        return self._validator.validate(plan, present, situation.round)

    def situation(
        self,
        round_number: int,
        present: ByRole[list[int]],
        conditions: Conditions,
        estimates: ByRole[Estimates],
        placed: Plan,
        waited: Ints | None = None,
        relative_errors: ByRole[Floats] | None = None,
        battery_j: Floats | None = None,
    ) -> Situation:
        scenario, count = self._scenario, len(present.devices)
        devices, edges = (
            slice(None) if len(nodes) == len(all_of_them.counts) else np.array(nodes)
            for nodes, all_of_them in zip(present, estimates, strict=True)
        )
        limits, moves = self._limits, self._move_bytes(present.devices, placed)
        situation = Situation(
            round=round_number,
            cuts=self._cuts,
            costs=Costs(*self._totals[:, devices], *moves, *self._peaks[:, devices]),
            devices=Estimates(*(column[devices].copy() for column in estimates.devices)),
            edges=Estimates(*(column[edges].copy() for column in estimates.edges)),
            uplink_bps=conditions.uplink_bps[devices][:, edges],
            downlink_bps=conditions.downlink_bps[devices][:, edges],
            capacity=np.full(len(present.edges), min(scenario.edges.capacity or count, count)),
            shared=self._validator.shared,
            deadline_s=scenario.deadline or math.inf,
            takes_turns=self._builder.scheme.takes_turns,
            delay_s=None if self._delay_s is None else self._delay_s[devices],
            even_airtime=1 / scenario.device_count if scenario.world.shared_medium else None,
            seed=scenario.seed,
            known_past=None if waited is None else self._past(present, placed, waited[devices]),
            known_doubts=relative_errors
            and ByRole(relative_errors.devices[devices], relative_errors.edges[edges]),
            overlapped=None if self._routes is None else self._routes[:, :, devices],
            edge_switch_s=scenario.edges.switch,
            known_exchange_s=self._exchange_s,
            memory=limits and limits._replace(device_bytes=limits.device_bytes[devices]),
            battery_j=None if battery_j is None else battery_j[devices],
        )
        energy = _energy_j(situation, self._power_w[:, devices])
        return dataclasses.replace(situation, costs=situation.costs._replace(energy_j=energy))

    def _memory_limits(self) -> MemoryLimits | None:
        groups, edge = self._scenario.device_groups(), self._scenario.edges.memory
        if not (edge or any(group.memory for group in self._scenario.devices)):
            return None
        devices = np.array([group.memory or math.inf for group in groups])
        shared = np.array([self._builder.shared_bytes(cuts) for cuts in self._cuts])
        return MemoryLimits(devices, edge or math.inf, shared)

    def _past(self, present: ByRole[list[int]], placed: Plan, waited: Ints) -> Past:
        column = {edge: column for column, edge in enumerate(present.edges)}
        last = [placed.get(device) for device in present.devices]
        edges = [column.get(each.edge, -1) if each else -1 for each in last]
        options = [self._option[each.cuts] if each else -1 for each in last]
        return Past(np.array(edges), np.array(options), waited.copy())

    def _move_bytes(self, devices: Sequence[int], placed: Plan) -> Floats:
        """Bytes of block migration, up and down, to reach each option. Shape (2, devices, cuts)."""
        moves = np.zeros((2, len(devices), len(self._cuts)))
        for row, device in enumerate(devices if self._builder.scheme.private_parts else ()):
            if device in placed:
                moves[:, row] = self._moves_from(self._option[placed[device].cuts])
        return moves

    def _moves_from(self, origin: int) -> Floats:
        if origin not in self._moves:
            moves = self._moves[origin] = np.zeros((2, len(self._cuts)))
            for option, cuts in enumerate(self._cuts):
                for step in self._builder.moves(self._cuts[origin], cuts):
                    moves[int(step.resource == "down"), option] += step.work_or_bytes * step.charged
        return self._moves[origin]


def _energy_j(situation: Situation, power: Floats) -> Floats:
    """Joules, shape (devices, cuts). `power` has shape (states, devices)."""
    costs = situation.costs
    if np.isnan(power).all():
        return np.broadcast_to(np.nan, costs.device_flops.shape)
    best = (1 / situation.uplink_bps + 1 / situation.downlink_bps).argmin(axis=1, keepdims=True)
    up, down = (
        np.take_along_axis(r, best, 1) for r in (situation.uplink_bps, situation.downlink_bps)
    )
    # Half of the transfers go each way.
    delay_s = 0 if situation.delay_s is None else costs.transfers / 2 * situation.delay_s[:, None]
    busy_s = [
        costs.device_flops / situation.devices.flops_per_s[:, None],
        8 * costs.up_bytes / up + delay_s,
        8 * costs.down_bytes / down + delay_s,
    ]
    return energy_j(power[..., None], busy_s, np.sum(busy_s, axis=0))
