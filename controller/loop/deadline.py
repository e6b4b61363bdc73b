"""From reports to verdicts: who met the deadline, and when each step ran."""

import functools
import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.backends.base import Report, Status
from splitcore.schedule.steps import LINKS, Phase, Resource, StepList
from splitcore.schedule.timeline import PerStep, downstream_devices, modelled, schedule_steps
from splitcore.world.links import LinkMap


class Outcome(NamedTuple):
    """One device's chain on the round's timeline."""

    status: Status
    step_list: StepList
    report: Report
    starts: Sequence[float]
    durations: Sequence[float]
    finished: Sequence[int]
    """The steps that ended in time."""
    end_s: float
    due_s: float
    """How long it would have taken had the host kept exactly to every speed and rate."""

    def busy_spans(self, resource: Resource) -> list[tuple[float, float]]:
        """The start and length of each stretch in which that resource had a step under way.

        Transfers overlap while their last bytes spend the link's delay, and count once.
        """
        lengths = {index: self.durations[index] for index in self.finished} | self.cut_short()
        spans, reached_s = [], 0.0
        for index in sorted(i for i in lengths if self.step_list[i].resource == resource):
            start_s, end_s = max(self.starts[index], reached_s), self.starts[index] + lengths[index]
            spans.append((start_s, max(end_s - start_s, 0.0)))
            reached_s = max(reached_s, end_s)
        return spans

    def lost_at(self, moment_s: float) -> Outcome:
        """The same, had the device stopped then. The round still waits for it as long."""
        finished = [i for i in self.finished if self.starts[i] + self.durations[i] <= moment_s]
        return self._replace(
            status="lost", finished=finished, report=self.report._replace(loss=None)
        )

    def cut_short(self) -> dict[int, float]:
        """The steps that the deadline fell in, and how long each had run."""
        if self.status != "late":
            return {}
        unfinished = sorted(set(range(len(self.step_list))).difference(self.finished))
        if not any(step.resource_after for step in self.step_list):
            unfinished = unfinished[:1]
        ran_s = {i: min(self.end_s - self.starts[i], self.durations[i]) for i in unfinished}
        return {index: seconds for index, seconds in ran_s.items() if seconds > 0}


def apply_deadline(
    phase: Phase,
    reports: Mapping[int, Report],
    rates: PerStep,
    link_dynamics: LinkMap,
    start_s: float,
    deadline_s: float,
) -> dict[int, Outcome]:
    durations = {
        d: _completed(c, reports[d].durations, rates[d]) for d, c in phase.steps_by_device.items()
    }
    # On the realtime clock transfers have run their courses. Elsewhere that is worked out here.
    by_the_wall = any(report.elapsed_s is not None for report in reports.values())
    laid = schedule_steps(phase, durations, start_s, link_dynamics, nominal=not by_the_wall)
    due_s = _due_ends(phase, reports, rates, link_dynamics, start_s) if by_the_wall else {}
    expected_s = functools.cache(
        lambda: _expected_ends(phase, reports, rates, link_dynamics, start_s)
    )
    outcomes = {}
    for device, step_list in phase.steps_by_device.items():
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
        due = due_s.get(device, math.inf)
        if status == "lost":
            # The round waits for it until the deadline, or else until it should have ended.
            noticed_s = start_s + (report.elapsed_s or 0.0)
            end_s = deadline_s if deadline_s < math.inf else max(expected_s()[device], noticed_s)
            due = end_s
        due = (min(due, deadline_s) if due < math.inf else end_s) - start_s
        outcomes[device] = Outcome(status, step_list, report, began, took, finished, end_s, due)

    return without_dependants(phase, outcomes)


def without_dependants(phase: Phase, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
    """A device whose result is built on one that did not finish is late."""
    dropped = {device for device, outcome in outcomes.items() if outcome.status != "ok"}
    late = downstream_devices(phase, dropped) - dropped
    return outcomes | {device: outcomes[device]._replace(status="late") for device in late}


def _completed(
    step_list: StepList, known: Sequence[float], rates: Sequence[float]
) -> Sequence[float]:
    """An unfinished transfer would have gone at its stated rate. A computation, nobody knows."""
    if len(known) == len(step_list) and not math.isnan(sum(known)):
        return known
    return [
        (step.work_or_bytes / rate if step.resource in LINKS else math.inf)
        if math.isnan(took)
        else took
        for step, rate, took in zip(
            step_list, rates, itertools.chain(known, itertools.repeat(math.nan)), strict=False
        )
    ]


def _expected_ends(
    phase: Phase,
    reports: Mapping[int, Report],
    rates: PerStep,
    link_dynamics: LinkMap,
    start_s: float,
) -> Mapping[int, float]:
    """Had no device been lost. A computation that nobody measured takes the cost model's time."""
    durations = {}
    for device, seconds in modelled(phase, rates).items():
        details = reports[device].details
        durations[device] = [details[i].due_s if i in details else s for i, s in enumerate(seconds)]
    return schedule_steps(phase, durations, start_s, link_dynamics).ends()


def _due_ends(
    phase: Phase,
    reports: Mapping[int, Report],
    rates: PerStep,
    link_dynamics: LinkMap,
    start_s: float,
) -> Mapping[int, float]:
    due = {}
    for device, step_list in phase.steps_by_device.items():
        details = reports[device].details
        known = [details[i].due_s if i in details else math.nan for i in range(len(step_list))]
        due[device] = _completed(step_list, known, rates[device])
    return schedule_steps(phase, due, start_s, link_dynamics).ends()
