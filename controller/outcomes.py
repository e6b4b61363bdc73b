"""From reports to verdicts: who met the deadline, when each step ran, and what that teaches."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.fleet import Report, Status
from splitcore.steps import Chain, Phase, Plan
from splitcore.timeline import PerStep, dependants, ends, lay
from splitcore.world import ByRole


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
    phase: Phase, reports: Mapping[int, Report], paces: PerStep, start_s: float, deadline_s: float
) -> dict[int, Outcome]:
    durations = {d: _completed(c, reports[d].durations, paces[d]) for d, c in phase.chains.items()}
    starts = lay(phase, durations, start_s)
    due_s = _due_s(phase, reports, paces)
    outcomes = {}
    for device, chain in phase.chains.items():
        report, began, took = reports[device], starts[device], durations[device]
        status, finished = report.status, len(report.durations)
        end_s = began[-1] + took[-1] if report.elapsed_s is None else start_s + report.elapsed_s
        if status == "late" or end_s > deadline_s:
            status, end_s = "lost" if status == "lost" else "late", deadline_s
            finished = sum(began[i] + took[i] <= deadline_s for i in range(finished))
        if status == "lost" and report.elapsed_s is None:
            # Nobody slept, so there is no telling when it fell silent.
            end_s = deadline_s if deadline_s < math.inf else start_s + sum(report.durations)
        due = due_s.get(device, math.inf)
        due = min(due, deadline_s - start_s) if due < math.inf else end_s - start_s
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


def _due_s(phase: Phase, reports: Mapping[int, Report], paces: PerStep) -> Mapping[int, float]:
    """Only the realtime clock can take longer than is due."""
    if all(report.elapsed_s is None for report in reports.values()):
        return {}
    due = {
        device: _completed(chain, [each.due_s for each in reports[device].details], paces[device])
        for device, chain in phase.chains.items()
    }
    return ends(phase, due)


def observed_speeds(plan: Plan, outcomes: Mapping[int, Outcome]) -> ByRole[Mapping[int, float]]:
    """FLOPs over seconds, for each node that computed. A late device's finished steps count.

    A node that finished nothing was no faster than the step that the deadline cut short, and is
    taken to be that fast. Otherwise it would stay unexplored, and cost every round its deadline.
    """
    flops: defaultdict[tuple[str, int], float] = defaultdict(float)
    seconds: defaultdict[tuple[str, int], float] = defaultdict(float)
    bounds: dict[tuple[str, int], float] = {}
    for device, outcome in outcomes.items():
        edge, _, share = plan[device]
        for index, step in enumerate(outcome.chain[: outcome.finished + 1]):
            if step.resource in ("up", "down") or not step.amount:
                continue
            on_edge = step.resource == "edge"
            node = step.resource, edge if on_edge else device
            part = share if on_edge and share else 1.0
            if index < outcome.finished:
                flops[node] += step.amount
                seconds[node] += outcome.durations[index] * part
            elif outcome.cut_short_s:
                bound = step.amount / (outcome.cut_short_s * part)
                bounds[node] = min(bound, bounds.get(node, math.inf))
    speeds = bounds | {node: flops[node] / seconds[node] for node in flops if seconds[node]}
    return ByRole(
        *({n: v for (r, n), v in speeds.items() if r == role} for role in ("device", "edge"))
    )
