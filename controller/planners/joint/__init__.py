"""Chooses cuts, association, edge shares and airtime together.

`problem` admits as many devices as can meet the deadline, then minimises the slowest one's time.
It uses `association` to search for edges and cuts, and `allocation` to compute shares. This
module adds safety margins, and the costs of block migration before training and of the exchange
after it.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from controller.planners.association import IDLE
from controller.planners.joint.association import Association
from controller.planners.joint.problem import Problem
from controller.planners.lscra import Lscra
from controller.planners.sd_hfsl import Alternating
from splitcore.arrays import Floats, Ints, Mask
from splitcore.config.fields import Amount, Count, Fraction
from splitcore.planning import Estimates, Plan, Situation

_MAX_ALTERNATING_DEVICES = 1000
_EXCHANGE_TRIES = 3


class PlanScore(NamedTuple):
    """A plan's score, compared field by field. Lower is better."""

    starved_left_out: int
    left_out: int
    cost_s: float
    round_s: float
    exchange_s: float


@dataclass(frozen=True)
class Joint:
    """Schedules the most devices that meet the deadline, in the shortest round."""

    margin: Amount = 2.0
    """Nodes are planned for as this many of the estimator's standard errors slower."""
    hysteresis: Fraction = 0.02
    """A device's edge and cuts change only for a gain above this fraction."""
    horizon: Count = 20
    """The rounds within which moving a cut must pay for itself."""
    patience: Count = 20
    """A device that has not taken part for this many rounds comes before all others."""

    def plan(self, situation: Situation) -> Plan:
        situation, starved = self._with_margins(situation)
        plans = list(self._candidates(situation, starved))
        if len(plans) == 1:
            return plans[0]
        return min(plans, key=lambda plan: self._score(situation, plan, starved))

    def _candidates(self, situation: Situation, starved: Ints) -> Iterator[Plan]:
        unsplit = () in situation.cuts and len(situation.devices.counts) <= _MAX_ALTERNATING_DEVICES
        paper_plan = (Alternating(explore=0) if unsplit else Lscra()).plan(situation)
        starts = [Association(*situation.past[:2]), _association(situation, paper_plan)]

        def solve(barred: Mask | None = None) -> Plan:
            return Problem(situation, starts, barred).solve(starved, self.hysteresis, self.horizon)

        exchange_s = situation.exchange_s
        if not situation.moves_blocks and not np.ptp(exchange_s):
            yield solve()
            return
        yield paper_plan
        moves_s = situation.handover_s.min(axis=1)
        yield (plan := solve(barred := moves_s > 0))
        if situation.moves_blocks:
            spare_s = situation.deadline_s - self._score(situation, plan, starved).round_s
            barred = moves_s > spare_s
            barred[starved] = moves_s[starved] > situation.deadline_s
            yield (plan := solve(barred))
        for _ in range(_EXCHANGE_TRIES):
            score = self._score(situation, plan, starved)
            lighter = exchange_s < score.exchange_s - 0.01 * score.cost_s
            if not lighter.any():
                return
            yield (plan := solve(barred | ~lighter))
            if self._score(situation, plan, starved) > score:
                return

    def _score(self, situation: Situation, plan: Plan, starved: Ints) -> PlanScore:
        moved_s, trained_s, exchange_s = situation.foresee(plan)
        in_time = np.count_nonzero(moved_s + trained_s <= situation.deadline_s * (1 + 1e-9))
        round_s = trained_s.max(initial=0.0)
        cost_s = round_s + exchange_s + moved_s / self.horizon
        edges, options = _association(situation, plan)
        if (
            ((edges != situation.past.edges) | (options != situation.past.options))
            & (edges != IDLE)
        ).any():
            cost_s *= 1 + self.hysteresis
        left_out = len(edges) - int(in_time)
        return PlanScore(int((edges[starved] == IDLE).sum()), left_out, cost_s, round_s, exchange_s)

    def _with_margins(self, situation: Situation) -> tuple[Situation, Ints]:
        """The situation with safety margins on its speeds, and the starved devices, longest wait
        first.

        Starved devices get no margin. An estimate can be stale, so a starved device is assumed to
        be fast enough for the deadline if it has never been measured, or has waited `patience`
        times a power of two rounds. That does not apply if its transfers alone miss the deadline.
        """
        devices, edges = (
            estimates.flops_per_s / (1 + self.margin * relative_errors * (estimates.counts > 0))
            for estimates, relative_errors in zip(
                (situation.devices, situation.edges), situation.relative_errors, strict=True
            )
        )
        waited, new = situation.past.waited, situation.devices.counts == 0
        starved = np.flatnonzero((waited >= self.patience) | (new & (waited > 0)))
        if len(starved):
            devices[starved] = situation.devices.flops_per_s[starved]
            spells = waited[starved] / self.patience
            tried = starved[new[starved] | (np.frexp(spells)[0] == 0.5)]
            devices[tried] = np.maximum(
                devices[tried], _speed_to_meet_deadline(situation, tried, edges)
            )
        adjusted = dataclasses.replace(
            situation,
            devices=Estimates(devices, situation.devices.counts),
            edges=Estimates(edges, situation.edges.counts),
        )
        return adjusted, starved[np.argsort(-waited[starved], kind="stable")]


def _speed_to_meet_deadline(situation: Situation, devices: Ints, edge_speeds: Floats) -> Floats:
    """For each too-slow device, twice the FLOP/s that would meet the deadline; otherwise 0."""
    costs = situation.costs
    on_edge_s = costs.edge_flops[devices, None] / edge_speeds[:, None]
    left_s = situation.deadline_s - (situation.transfer_s[devices] + on_edge_s).min(axis=1)
    needed = np.where(left_s > 0, costs.device_flops[devices] / np.maximum(left_s, 1e-100), np.inf)
    least = needed.min(axis=1)
    return np.where(
        (least > situation.devices.flops_per_s[devices]) & (least < np.inf), 2 * least, 0
    )


def _association(situation: Situation, plan: Plan) -> Association:
    association = Association(*np.full((2, len(situation.devices.counts)), IDLE))
    association.edges[list(plan)] = [assignment.edge for assignment in plan.values()]
    association.choices[list(plan)] = [situation.option[each.cuts] for each in plan.values()]
    return association
