"""From reports to verdicts: who met the deadline, when each step ran, and what that teaches."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.fleet import Report, Status
from splitcore.arrays import ByRole
from splitcore.courses import Courses
from splitcore.steps import Chain, Phase, Plan
from splitcore.timeline import PerStep, dependants, lay


class Outcome(NamedTuple):
    """One device's chain on the round's timeline."""

    status: Status
    chain: Chain
    report: Report
    starts: Sequence[float]
    durations: Sequence[float]
    finished: int
    """How many of its steps ended in time."""
    end_s: float
    due_s: float
    """How long it would have taken had the host kept exactly to every speed and rate."""

    @property
    def cut_short_s(self) -> float:
        """How long the step that the deadline fell in had run, if there is one."""
        if self.status != "late" or self.finished == len(self.chain):
            return 0.0
        return min(max(self.end_s - self.starts[self.finished], 0.0), self.durations[self.finished])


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
    laid = lay(phase, durations, start_s, None if by_the_wall else courses)
    due_s = _due_ends(phase, reports, paces, courses, start_s) if by_the_wall else {}
    outcomes = {}
    for device, chain in phase.chains.items():
        report, began, took = reports[device], laid.starts[device], laid.durations[device]
        status, finished = report.status, len(report.durations)
        end_s = began[-1] + took[-1] if report.elapsed_s is None else start_s + report.elapsed_s
        if status == "late" or end_s > deadline_s:
            status, end_s = "lost" if status == "lost" else "late", deadline_s
            finished = sum(began[i] + took[i] <= deadline_s for i in range(finished))
        if status == "lost" and report.elapsed_s is None:
            # Nobody slept, so there is no telling when it fell silent.
            end_s = deadline_s if deadline_s < math.inf else start_s + sum(report.durations)
        due = due_s.get(device, math.inf)
        due = (min(due, deadline_s) if due < math.inf else end_s) - start_s
        outcomes[device] = Outcome(status, chain, report, began, took, finished, end_s, due)

    dropped = {device for device, outcome in outcomes.items() if outcome.status != "ok"}
    for device in dependants(phase, dropped) - dropped:
        outcomes[device] = outcomes[device]._replace(status="late")
    return outcomes


def _completed(chain: Chain, known: Sequence[float], paces: Sequence[float]) -> Sequence[float]:
    """An unfinished transfer would have gone at its stated rate. A computation, nobody knows."""
    if (done := len(known)) == len(chain):
        return known
    rest = (
        step.amount / pace if step.resource in ("up", "down") else math.inf
        for step, pace in zip(chain[done:], paces[done:], strict=True)
    )
    return [*known, *rest]


def _due_ends(
    phase: Phase, reports: Mapping[int, Report], paces: PerStep, courses: Courses, start_s: float
) -> Mapping[int, float]:
    due = {
        device: _completed(chain, [each.due_s for each in reports[device].details], paces[device])
        for device, chain in phase.chains.items()
    }
    return lay(phase, due, start_s, courses).ends()


def observed_speeds(plan: Plan, outcomes: Mapping[int, Outcome]) -> ByRole[Mapping[int, float]]:
    """FLOPs over seconds, for each node that computed. A late device's finished steps count.

    A node that finished nothing was no faster than the step that the deadline cut short, and is
    taken to be that fast. Otherwise it would stay unexplored, and cost every round its deadline.
    """
    flops: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    seconds: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    bounds: list[dict[int, float]] = [{}, {}]
    for device, outcome in outcomes.items():
        edge, _, share, _ = plan[device]
        nodes = {"device": (0, device, 1.0), "edge": (1, edge, share or 1.0)}
        for step, took in zip(outcome.chain[: outcome.finished], outcome.durations, strict=False):
            if step.resource in nodes and step.amount:
                role, node, part = nodes[step.resource]
                flops[role][node] += step.amount
                seconds[role][node] += took * part
        took = outcome.cut_short_s
        if took and (step := outcome.chain[outcome.finished]).resource in nodes and step.amount:
            role, node, part = nodes[step.resource]
            bounds[role][node] = min(step.amount / (took * part), bounds[role].get(node, math.inf))
    return ByRole(
        *(
            bound | {node: work[node] / time[node] for node in work if time[node]}
            for bound, work, time in zip(bounds, flops, seconds, strict=True)
        )
    )
