"""The round loop, the same on every clock and for every scheme.

world -> context -> estimator -> planner -> steps -> fleet -> measurements -> estimator
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from controller.dispatch import Dispatcher
from controller.estimators.oracle import told
from controller.fleet import Fleet, Scores
from controller.merits import Played, inverse_time
from controller.outcomes import Outcome, observed_speeds, settle, timed_steps
from controller.planners.alternating import Matching
from controller.workload import Workload
from splitcore import timeline
from splitcore.arrays import ByRole
from splitcore.courses import Course, Courses
from splitcore.errors import SplitbedError
from splitcore.interrupt import Interrupt
from splitcore.planning import Discerning, Estimator, Planner, Timed
from splitcore.scenario import Scenario
from splitcore.script import Script, exchange_s
from splitcore.steps import Assignment, Phase, Plan
from splitcore.usercode import UserFiles
from splitcore.world import Conditions, World, as_seen

REGRET_DEVICES = 250
"""Beyond this many, the oracle's assignment would take longer than the round."""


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
        self.script = Script(scenario, workload.profile, workload.batch_sizes, workload.codings)
        self.placed: dict[int, Assignment] = {}
        """Where each device's blocks are. That matters when its parts are private."""
        self.workload, self._world, self._estimator = workload, world, estimator
        self._files = files
        self._planner, self._dispatcher = planner, Dispatcher(scenario, self.script, world.delay_s)
        self._belief = self.script, self._dispatcher
        """The same two, with the estimator's corrections."""
        self._discerning = estimator if isinstance(estimator, Discerning) else None
        measured = scenario.clock != "simulated" and scenario.emulation.compute == "measured"
        self._profiled = self.script.profiled() if measured else None
        self._correct([])
        self._waited = np.zeros(scenario.device_count, int)
        self._deadline_s = scenario.deadline or math.inf
        self._time_s = 0.0
        self._scores: Scores | None = None
        wanted = scenario.emulation.regret
        self._has_regret = scenario.device_count <= REGRET_DEVICES if wanted == "auto" else wanted

    async def play(self, number: int, stop: Interrupt) -> Played:
        """A stop never falls inside a commit."""
        began, world = time.monotonic(), self._world
        async with stop.allowed():
            present = await self.fleet.present()
        context, truth, courses = (
            world.context(number),
            world.conditions(number),
            world.courses(self._time_s),
        )
        seen = as_seen(truth, courses)
        believed, dispatcher = self._belief
        with self._files.blamed(f"planning round {number}"):
            estimates = self._estimator.estimate(number, context)
            doubts = self._discerning.doubts() if self._discerning else None
            situation = dispatcher.situation(
                number, present, seen, estimates, self.placed, self._waited, doubts
            )
            plan = dispatcher.plan(self._planner, situation, present)
        speeds = ByRole(estimates.devices.flops_per_s, estimates.edges.flops_per_s)
        delays = {link: Course(course.delay_s) for link, course in courses.items()}
        expected = Conditions(speeds, seen.uplink_bps, seen.downlink_bps)
        predicted_s = self._forecast(believed, plan, expected, delays)
        regret = (
            self._regret(number, present, plan, seen, truth, courses) if self._has_regret else None
        )

        handover, before = self.script.handover(plan, self.placed), self.placed
        moved = await self._perform(number, handover, truth, courses, 0.0, stop)
        ready = {d: a for d, a in plan.items() if d not in moved or moved[d].status == "ok"}
        await self._commit_handover(ready, moved)

        start_s = max((outcome.end_s for outcome in moved.values()), default=0.0)
        training = self.script.training(ready if start_s < self._deadline_s else {}, before)
        trained = await self._perform(number, training, truth, courses, start_s, stop)
        participants = {d: plan[d] for d, outcome in trained.items() if outcome.status == "ok"}
        _check_losses(number, trained)
        here = set(present.edges)
        links = [link for link in world.topology.links(number) if link[1] in here]
        exchanges = self.script.exchanges(participants, links)
        planned = (
            exchanges if len(participants) == len(plan) else self.script.exchanges(plan, links)
        )
        self._scores = None
        exchanged = await self.fleet.aggregate(participants, exchanges)
        self._waited += 1
        self._waited[list(participants)] = 0

        with self._files.blamed(f"learning from round {number}"):
            if self._discerning and self._profiled:
                self._correct(timed_steps(plan, trained, self.script))
            self._estimator.observe(context, observed_speeds(plan, trained, self._belief[0]))
        played = Played(
            number=number,
            context=world.context_index(number),
            present=present,
            conditions=seen,
            estimates=estimates,
            plan=plan,
            predicted_s=predicted_s,
            predicted_exchange_s=exchange_s(
                self.scenario, max((e.bytes for e in planned), default=0)
            ),
            overlaps=self.script.overlaps,
            moved=moved,
            trained=trained,
            exchanged=exchanged,
            regret=regret,
            shard_sizes=self.workload.shard_sizes,
            deadline_s=self._deadline_s,
            began_s=self._time_s,
            wall_s=time.monotonic() - began,
        )
        self._time_s += played.latency_s
        return played

    async def scores(self, after_round: int = 0) -> Scores:
        """Of the model as it stands: after the rounds that are evaluated, and at any end."""
        every = self.scenario.train.eval_every
        if not every or (after_round % every and after_round != self.scenario.rounds):
            return {}
        if self._scores is None:
            self._scores = await self.fleet.score(self.placed)
        return self._scores

    def _correct(self, steps: Sequence[Timed]) -> None:
        if not (self._discerning and self._profiled):
            return
        corrections = self._discerning.correct(self._profiled, steps)
        if corrections != self._belief[0].corrections:
            believed = self.script.corrected(corrections)
            self._belief = believed, Dispatcher(self.scenario, believed, self._world.delay_s)

    def _forecast(
        self, script: Script, plan: Plan, conditions: Conditions, courses: Courses
    ) -> Mapping[int, float]:
        """When each device would finish under these conditions, by that script's FLOPs alone."""
        moved_s = timeline.forecast(script.handover(plan, self.placed), conditions, 0, courses)
        start_s = max(moved_s.values(), default=0.0)
        return timeline.forecast(script.training(plan, self.placed), conditions, start_s, courses)

    def _regret(
        self,
        number: int,
        present: ByRole[list[int]],
        plan: Plan,
        seen: Conditions,
        truth: Conditions,
        courses: Courses,
    ) -> float:
        """SD-HFSL's eq. 33: what `matching` with `oracle` would have gained, on the same draws."""
        expected = told(self._world, number)
        situation = self._dispatcher.situation(number, present, seen, expected, self.placed)
        if (best := self._dispatcher.plan(Matching(), situation, present)) == plan:
            return 0.0
        theirs, ours = (
            inverse_time(
                s
                for s in self._forecast(self.script, each, truth, courses).values()
                if s <= self._deadline_s
            )
            for each in (best, plan)
        )
        return theirs - ours

    async def _perform(
        self,
        number: int,
        phase: Phase,
        conditions: Conditions,
        courses: Courses,
        start_s: float,
        stop: Interrupt,
    ) -> Mapping[int, Outcome]:
        if not phase.chains:
            return {}
        paces, left_s = timeline.paces(phase, conditions), self._deadline_s - start_s
        from_here = {link: course.later(start_s) for link, course in courses.items()}
        async with stop.allowed():
            reports = await self.fleet.perform(number, phase, paces, from_here, left_s)
        return settle(phase, reports, paces, courses, start_s, self._deadline_s)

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
                resident[now.edge][block] += self.workload.shard_sizes[device]
        self._scores = None
        await self.fleet.merge(movers, resident)


def _check_losses(number: int, outcomes: Mapping[int, Outcome]) -> None:
    for device, outcome in outcomes.items():
        if (loss := outcome.report.loss) is not None and not math.isfinite(loss):
            raise SplitbedError(
                f"training diverged in round {number}: device-{device}'s loss is {loss}; "
                "try a lower train.lr"
            )
