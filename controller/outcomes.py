"""From reports to verdicts: who met the deadline, when each step ran, and what that teaches."""

import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.fleet import Report, Status
from splitcore.arrays import ByRole
from splitcore.courses import Courses
from splitcore.planning import Timed
from splitcore.schemes import Blocks
from splitcore.script import Script
from splitcore.steps import LINKS, Chain, Phase, Plan, Step
from splitcore.timeline import PerStep, dependants, lay


class Outcome(NamedTuple):
    """One device's chain on the round's timeline."""

    status: Status
    chain: Chain
    report: Report
    starts: Sequence[float]
    durations: Sequence[float]
    finished: Sequence[int]
    """The steps that ended in time."""
    end_s: float
    due_s: float
    """How long it would have taken had the host kept exactly to every speed and rate."""

    def cut_short(self) -> dict[int, float]:
        """The steps that the deadline fell in, and how long each had run."""
        if self.status != "late":
            return {}
        unfinished = sorted(set(range(len(self.chain))).difference(self.finished))
        if not any(step.follows for step in self.chain):
            unfinished = unfinished[:1]
        ran_s = {i: min(self.end_s - self.starts[i], self.durations[i]) for i in unfinished}
        return {index: seconds for index, seconds in ran_s.items() if seconds > 0}


def settle(
    phase: Phase,
    reports: Mapping[int, Report],
    paces: PerStep,
    courses: Courses,
    start_s: float,
    deadline_s: float,
) -> dict[int, Outcome]:
    durations = {d: _completed(c, reports[d].durations, paces[d]) for d, c in phase.chains.items()}
    # On the realtime clock transfers have run their courses. Elsewhere that is worked out here.
    by_the_wall = any(report.elapsed_s is not None for report in reports.values())
    laid = lay(phase, durations, start_s, courses, nominal=not by_the_wall)
    due_s = _due_ends(phase, reports, paces, courses, start_s) if by_the_wall else {}
    outcomes = {}
    for device, chain in phase.chains.items():
        report, began, took = reports[device], laid.starts[device], laid.durations[device]
        finished: Sequence[int] = range(len(report.durations))
        if (status := report.status) != "ok":
            finished = [index for index in finished if not math.isnan(report.durations[index])]
        end_s = began[-1] + took[-1] if report.elapsed_s is None else start_s + report.elapsed_s
        if began[-1] == math.inf and status == "ok":
            status = "lost"  # it waited for a step of a lost device's, whose time nobody knows
        if status != "ok" or end_s > deadline_s:
            limit_s = min(deadline_s, sys.float_info.max)
            finished = [index for index in finished if began[index] + took[index] <= limit_s]
        if status == "late" or end_s > deadline_s:
            status, end_s = "lost" if status == "lost" else "late", deadline_s
        if status == "lost" and report.elapsed_s is None:
            # Nobody slept, so there is no telling when it fell silent.
            heard_s = max((began[index] + took[index] for index in finished), default=start_s)
            end_s = deadline_s if deadline_s < math.inf else heard_s
        due = due_s.get(device, math.inf)
        due = (min(due, deadline_s) if due < math.inf else end_s) - start_s
        outcomes[device] = Outcome(status, chain, report, began, took, finished, end_s, due)

    dropped = {device for device, outcome in outcomes.items() if outcome.status != "ok"}
    for device in dependants(phase, dropped) - dropped:
        outcomes[device] = outcomes[device]._replace(status="late")
    return outcomes


def _completed(chain: Chain, known: Sequence[float], paces: Sequence[float]) -> Sequence[float]:
    """An unfinished transfer would have gone at its stated rate. A computation, nobody knows."""
    if len(known) == len(chain) and not math.isnan(sum(known)):
        return known
    return [
        (step.amount / pace if step.resource in LINKS else math.inf) if math.isnan(took) else took
        for step, pace, took in zip(
            chain, paces, itertools.chain(known, itertools.repeat(math.nan)), strict=False
        )
    ]


def _due_ends(
    phase: Phase, reports: Mapping[int, Report], paces: PerStep, courses: Courses, start_s: float
) -> Mapping[int, float]:
    due = {}
    for device, chain in phase.chains.items():
        details = reports[device].details
        known = [details[i].due_s if i in details else math.nan for i in range(len(chain))]
        due[device] = _completed(chain, known, paces[device])
    return lay(phase, due, start_s, courses).ends()


def observed_speeds(
    plan: Plan, outcomes: Mapping[int, Outcome], believed: Script
) -> ByRole[Mapping[int, float]]:
    """FLOPs over seconds, for each node that computed. A late device's finished steps count.

    A node that finished nothing was no faster than the step that the deadline cut short, and is
    taken to be that fast. Otherwise it would stay unexplored, and cost every round its deadline.
    """
    flops: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    seconds: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    bounds: list[dict[int, float]] = [{}, {}]

    def work(step: Step) -> float:
        if not believed.corrections:
            return step.amount
        return step.units * believed.flops(step.name, step.blocks, step.leg)

    for device, outcome in outcomes.items():
        nodes = _nodes(device, plan)
        for index in outcome.finished:
            if (step := outcome.chain[index]).resource in nodes and step.amount and step.charged:
                role, node, part = nodes[step.resource]
                flops[role][node] += work(step)
                seconds[role][node] += outcome.durations[index] * part
        for index, took in outcome.cut_short().items():
            if (step := outcome.chain[index]).resource in nodes and step.amount:
                role, node, part = nodes[step.resource]
                bounds[role][node] = min(
                    work(step) / (took * part), bounds[role].get(node, math.inf)
                )
    return ByRole(
        *(
            bound | {node: done[node] / time[node] for node in done if time[node]}
            for bound, done, time in zip(bounds, flops, seconds, strict=True)
        )
    )


def timed_steps(plan: Plan, outcomes: Mapping[int, Outcome], script: Script) -> list[Timed]:
    """The finished computations, with those of one kind on one node added up."""
    sums: defaultdict[tuple[int, int, str, Blocks, str], list[float]] = defaultdict(lambda: [0, 0])
    for device, outcome in outcomes.items():
        nodes = _nodes(device, plan)
        for index in outcome.finished:
            if (step := outcome.chain[index]).resource in nodes and step.amount and step.charged:
                role, node, part = nodes[step.resource]
                total = sums[role, node, step.name, step.blocks, step.leg]
                total[0] += step.units
                total[1] += outcome.durations[index] * part
    return [
        Timed(
            role, node, {t: units * f for t, f in script.work(name, blocks, leg).items()}, seconds
        )
        for (role, node, name, blocks, leg), (units, seconds) in sums.items()
        if seconds
    ]


def _nodes(device: int, plan: Plan) -> dict[str, tuple[int, int, float]]:
    """By resource: the role and the node that compute, and the device's share of that node."""
    edge, _, share, _ = plan[device]
    return {"device": (0, device, 1.0), "edge": (1, edge, share or 1.0)}
