"""The round loop, the same on every clock and for every scheme.

world -> context -> estimator -> planner -> steps -> fleet -> measurements -> estimator
"""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from controller.dispatch import Dispatcher
from controller.fleet import Fleet, Scores
from controller.outcomes import Outcome, observed_speeds, settle
from controller.records import Played, record
from controller.workload import Workload
from splitcore import timeline
from splitcore.errors import SplitbedError
from splitcore.interrupt import Interrupt
from splitcore.planning import Estimator, Planner
from splitcore.scenario import Scenario
from splitcore.steps import Assignment, Phase, Plan, Script
from splitcore.usercode import UserFiles
from splitcore.world import ByRole, Conditions, World


class Rounds:
    def __init__(
        self,
        scenario: Scenario,
        workload: Workload,
        world: World,
        planner: Planner,
        estimator: Estimator,
        fleet: Fleet,
        files: UserFiles,
    ) -> None:
        self.scenario, self.fleet = scenario, fleet
        self.script = Script(scenario, workload.profile, workload.batch_sizes)
        self.placed: dict[int, Assignment] = {}
        """Where each device's blocks are. That matters when its parts are private."""
        self._workload, self._world, self._estimator = workload, world, estimator
        self._files = files
        self._dispatcher = Dispatcher(scenario, self.script, planner)
        self._deadline_s = scenario.deadline or math.inf
        self._time_s = 0.0
        self._scores: Scores | None = None

    async def play(self, number: int, stop: Interrupt) -> dict[str, Any]:
        """Play one round and return its record. A stop never falls inside a commit."""
        began = time.monotonic()
        async with stop.allowed():
            present = await self.fleet.present()
        context, conditions = self._world.context(number), self._world.conditions(number)
        with self._files.blamed(f"planning round {number}"):
            estimates = self._estimator.estimate(number, context)
            plan = self._dispatcher.plan(number, present, conditions, estimates, self.placed)
        speeds = ByRole(estimates.devices.flops_per_s, estimates.edges.flops_per_s)
        predicted_s = self._predict(plan, dataclasses.replace(conditions, flops_per_s=speeds))

        handover = self.script.handover(plan, self.placed)
        moved = await self._perform(number, handover, conditions, 0.0, stop)
        ready = {d: a for d, a in plan.items() if d not in moved or moved[d].status == "ok"}
        await self._commit_handover(ready, moved)

        start_s = max((outcome.end_s for outcome in moved.values()), default=0.0)
        training = self.script.training(ready if start_s < self._deadline_s else {})
        trained = await self._perform(number, training, conditions, start_s, stop)
        participants = {d: plan[d] for d, outcome in trained.items() if outcome.status == "ok"}
        _check_losses(number, trained)
        exchanges = self.script.exchanges(participants, present.edges)
        exchanged = await self.fleet.aggregate(participants, exchanges)

        with self._files.blamed(f"learning from round {number}"):
            self._estimator.observe(context, observed_speeds(plan, trained))
        played = Played(
            number=number,
            context=self._world.context_index(number),
            present=present,
            conditions=conditions,
            estimates=estimates,
            plan=plan,
            predicted_s=predicted_s,
            moved=moved,
            trained=trained,
            exchanged=exchanged,
            wall_s=time.monotonic() - began,
        )
        self._scores = await self.fleet.score(self.placed) if self._evaluates(number) else None
        line = record(played, self._workload, self.fleet, self._scores or {}, self._time_s)
        self._time_s = line["time_s"]
        return line

    async def final_scores(self) -> Scores:
        """Of the model as it stands, however the run ended."""
        if self._scores is None and self.scenario.train.eval_every:
            self._scores = await self.fleet.score(self.placed)
        return self._scores or {}

    def _evaluates(self, number: int) -> bool:
        every = self.scenario.train.eval_every
        return every > 0 and (number % every == 0 or number == self.scenario.rounds)

    def _predict(self, plan: Plan, believed: Conditions) -> Mapping[int, float]:
        """When each device would finish if the estimates were true."""
        ends: dict[int, float] = {}
        for phase in self.script.handover(plan, self.placed), self.script.training(plan):
            seconds = timeline.modelled(phase, timeline.paces(phase, believed))
            ends = timeline.ends(phase, seconds, max(ends.values(), default=0.0))
        return ends

    async def _perform(
        self, number: int, phase: Phase, conditions: Conditions, start_s: float, stop: Interrupt
    ) -> Mapping[int, Outcome]:
        if not phase.chains:
            return {}
        paces = timeline.paces(phase, conditions)
        async with stop.allowed():
            reports = await self.fleet.perform(number, phase, paces, self._deadline_s - start_s)
        return settle(phase, reports, paces, start_s, self._deadline_s)

    async def _commit_handover(self, ready: Plan, moved: Mapping[int, Outcome]) -> None:
        before, self.placed = self.placed, self.placed | dict(ready)
        if not (movers := {device: ready[device] for device in moved if device in ready}):
            return
        resident: defaultdict[int, defaultdict[int, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for device, now in self.placed.items():
            body_before = self.script.parts(before.get(device, now).cuts)[1]
            for block in set(self.script.parts(now.cuts)[1]) & set(body_before):
                resident[now.edge][block] += self._workload.shard_sizes[device]
        self._scores = None
        await self.fleet.merge(movers, resident)


def _check_losses(number: int, outcomes: Mapping[int, Outcome]) -> None:
    for device, outcome in outcomes.items():
        if (loss := outcome.report.loss) is not None and not math.isfinite(loss):
            raise SplitbedError(
                f"training diverged in round {number}: device-{device}'s loss is {loss}; "
                "try a lower train.lr"
            )
