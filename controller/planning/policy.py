"""Runs the estimator and the planner each round, and feeds measurements back."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from controller.estimators.oracle import Oracle, true_estimates
from controller.loop.deadline import Outcome
from controller.loop.result import inverse_time
from controller.membership.node_registry import NodeRegistry
from controller.planners.association import check_matchable
from controller.planners.sd_hfsl import Alternating, Matching
from controller.planning.observations import observed_speeds
from controller.planning.situation import SituationBuilder
from splitcore.arrays import ByRole, Floats
from splitcore.errors import SplitbedError
from splitcore.ids import Role
from splitcore.planning import Estimates, Estimator, EstimatorWithErrors, Planner
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Plan
from splitcore.usercode import UserFiles, file_of
from splitcore.world.links import LinkDynamics, LinkMap
from splitcore.world.world import Conditions, World

REGRET_DEVICES = 250
"""Beyond this many, the oracle's assignment would take longer than the round."""
_OVERRUNS = 15
"""The number of recent rounds over which the median overrun is taken."""


class RoundInputs(NamedTuple):
    """What is known about a round before it is planned."""

    number: int
    present: ByRole[list[int]]
    placed: Plan
    seen: Conditions
    link_dynamics: LinkMap
    battery_j: Floats


class Decision(NamedTuple):
    """A round's estimates, its plan, and each device's predicted end time in seconds."""

    estimates: ByRole[Estimates]
    plan: Plan
    predicted_s: Mapping[int, float]
    overrun: float = 1.0
    """The expected ratio of the last device's end time to the largest prediction."""


class Policy:
    """A run's planner and estimator, with the history that they need between rounds."""

    def __init__(self, planner: Planner, estimator: Estimator, files: UserFiles) -> None:
        self._planner, self._estimator, self._files = planner, estimator, files
        self._error_estimator = estimator if isinstance(estimator, EstimatorWithErrors) else None
        self._waited = np.zeros(0, int)
        self._overruns: list[float] = []
        """Recent overruns. With noise, the slowest of several devices ends later than planned."""

    def fit(self, registry: NodeRegistry, builder: ScheduleBuilder, world: World) -> None:
        """Prepare for these nodes. Called at the start and whenever nodes join."""
        self._scenario, self._builder, self._world = (scenario := registry.scenario), builder, world
        if isinstance(self._planner, Alternating):
            check_matchable(scenario.device_count, f"planner: {scenario.planner.name}")
        if scenario.emulation.regret is True:
            check_matchable(scenario.device_count, "emulation.regret: it")
        if isinstance(self._estimator, Oracle):
            self._estimator.world = world
        self.has_user_plugin = any(
            file_of(each.name) for each in (scenario.planner, scenario.estimator)
        )
        """User plug-ins may change state in plan(), so a planned round is never dropped."""
        self._situation_builder = SituationBuilder(scenario, builder, world.delay_s)
        self._waited = np.pad(self._waited, (0, registry.counts.devices - len(self._waited)))

    def plugins(self) -> dict[str, Any]:
        return {"planner": self._planner, "estimator": self._estimator}

    def state(self) -> dict[str, Any]:
        return self.plugins() | {"waited": self._waited, "overruns": self._overruns}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._planner, self._estimator = state["planner"], state["estimator"]
        self._error_estimator = (
            self._estimator if isinstance(self._estimator, EstimatorWithErrors) else None
        )
        self._waited, self._overruns = state["waited"], state["overruns"]

    def decide(self, inputs: RoundInputs) -> Decision:
        number, present, placed, seen, link_dynamics, battery_j = inputs
        situation_builder = self._situation_builder
        with self._files.wrap_user_errors(f"planning round {number}"):
            estimates = self._estimator.estimate(number, self._world.context(number))
            estimates = self._check(estimates, number)
            if not all(present):
                return Decision(estimates, {}, {})
            relative_errors = (
                self._error_estimator.relative_errors() if self._error_estimator else None
            )
            situation = situation_builder.situation(
                number, present, seen, estimates, placed, self._waited, relative_errors, battery_j
            )
            plan = situation_builder.plan(self._planner, situation, present)
        speeds = ByRole(estimates.devices.flops_per_s, estimates.edges.flops_per_s)
        expected = Conditions(speeds, seen.uplink_bps, seen.downlink_bps)
        delays = {link: LinkDynamics(dynamics.delay_s) for link, dynamics in link_dynamics.items()}
        predicted_s = _forecast(self._builder, plan, placed, expected, delays)
        return Decision(estimates, plan, predicted_s, statistics.median(self._overruns or [1.0]))

    def regret(self, inputs: RoundInputs, plan: Plan, truth: Conditions) -> float | None:
        """SD-HFSL's eq. 33: what `matching` with `oracle` would have gained, on the same draws."""
        (number, present, placed, seen, link_dynamics, _), scenario = inputs, self._scenario
        wanted = scenario.emulation.regret
        if not (scenario.device_count <= REGRET_DEVICES if wanted == "auto" else wanted):
            return None
        if not all(present):
            return 0.0
        situation = self._situation_builder.situation(
            number, present, seen, true_estimates(self._world, number), placed
        )
        if (best := self._situation_builder.plan(Matching(), situation, present)) == plan:
            return 0.0
        deadline_s = scenario.deadline or math.inf
        ends = (
            _forecast(self._builder, each, placed, truth, link_dynamics) for each in (best, plan)
        )
        oracle_utility, utility = (
            inverse_time(s for s in each.values() if s <= deadline_s) for each in ends
        )
        return oracle_utility - utility

    def learn(self, number: int, decision: Decision, trained: Mapping[int, Outcome]) -> None:
        plan, statuses = decision.plan, {each.status for each in trained.values()}
        if self._error_estimator and statuses == {"ok"} and decision.estimates.devices.counts.any():
            ended_s = max(each.end_s for each in trained.values())
            overrun = ended_s / max(decision.predicted_s.values())
            self._overruns = [*self._overruns, overrun][-_OVERRUNS:]
        self._waited += 1
        self._waited[[device for device, each in trained.items() if each.status == "ok"]] = 0
        with self._files.wrap_user_errors(f"learning from round {number}"):
            speeds = observed_speeds(plan, trained)
            self._estimator.observe(self._world.context(number), speeds)

    def _check(self, estimates: ByRole[Estimates], number: int) -> ByRole[Estimates]:
        scenario = self._scenario
        checked = ByRole(*(Estimates(*(np.asarray(x, float) for x in each)) for each in estimates))
        for role, count, (speeds, counts) in zip(
            Role, (scenario.device_count, scenario.edges.count), checked, strict=True
        ):
            if not (
                speeds.shape == counts.shape == (count,)
                and 0 < speeds.min() <= speeds.max() < np.inf
            ):
                raise SplitbedError(
                    f"estimator {scenario.estimator.name}, round {number}: each of the {count} "
                    f"{role.label}s needs a count, and a finite speed above zero, "
                    f"not {speeds!s:.60}"
                )
        return checked


def _forecast(
    builder: ScheduleBuilder,
    plan: Plan,
    placed: Plan,
    conditions: Conditions,
    link_dynamics: LinkMap,
) -> Mapping[int, float]:
    """When each device would finish under these conditions, by the cost model alone."""
    moved_s = timeline.forecast(builder.block_migration(plan, placed), conditions, 0, link_dynamics)
    start_s = max(moved_s.values(), default=0.0)
    return timeline.forecast(builder.training(plan, placed), conditions, start_s, link_dynamics)
