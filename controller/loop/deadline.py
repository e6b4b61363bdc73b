"""Places reported steps on the round's timeline, and decides which devices met the deadline."""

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
    """One device's step list on the timeline. Times are emulated seconds from the round's start."""

    status: Status
    step_list: StepList
    report: Report
    starts: Sequence[float]
    durations: Sequence[float]
    finished: Sequence[int]
    """Indices of the steps that ended in time."""
    end_s: float
    due_s: float
    """The phase's duration if the host had kept exactly to every emulated speed and rate."""

    def busy_spans(self, resource: Resource) -> list[tuple[float, float]]:
        """The (start, length) in seconds of each interval in which `resource` ran a step.

        Transfers overlap during the link's delay, and the overlap counts once.
        """
        lengths = {index: self.durations[index] for index in self.finished} | self.cut_short()
        spans, reached_s = [], 0.0
        for index in sorted(i for i in lengths if self.step_list[i].resource == resource):
            start_s, end_s = max(self.starts[index], reached_s), self.starts[index] + lengths[index]
            spans.append((start_s, max(end_s - start_s, 0.0)))
            reached_s = max(reached_s, end_s)
        return spans

    def lost_at(self, moment_s: float) -> Outcome:
        """This outcome if the device had stopped at `moment_s`. `end_s` does not change."""
        finished = [i for i in self.finished if self.starts[i] + self.durations[i] <= moment_s]
        return self._replace(
            status="lost", finished=finished, report=self.report._replace(loss=None)
        )

    def cut_short(self) -> dict[int, float]:
        """By index: the seconds for which each step that the deadline interrupted had run."""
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
    """Each device's outcome of a phase that starts `start_s` into the round."""
    durations = {
        d: _fill_unmeasured(c, reports[d].durations, rates[d])
        for d, c in phase.steps_by_device.items()
    }
    # On the realtime clock durations include delays and traces. Otherwise they are added here.
    on_wall_clock = any(report.elapsed_s is not None for report in reports.values())
    step_times = schedule_steps(phase, durations, start_s, link_dynamics, nominal=not on_wall_clock)
    due_s = _due_ends(phase, reports, rates, link_dynamics, start_s) if on_wall_clock else {}
    expected_s = functools.cache(
        lambda: _expected_ends(phase, reports, rates, link_dynamics, start_s)
    )
    outcomes = {}
    for device, step_list in phase.steps_by_device.items():
        report, began, took = (
            reports[device],
            step_times.starts[device],
            step_times.durations[device],
        )
        finished: Sequence[int] = range(len(report.durations))
        if (status := report.status) != "ok":
            finished = [index for index in finished if not math.isnan(report.durations[index])]
        end_s = began[-1] + took[-1] if report.elapsed_s is None else start_s + report.elapsed_s
        if began[-1] == math.inf and status == "ok":
            status = "lost"  # it depends on a lost device's step, of unknown duration
        if status != "ok" or end_s > deadline_s:
            limit_s = min(deadline_s, sys.float_info.max)
            finished = [index for index in finished if began[index] + took[index] <= limit_s]
        if status == "late" or end_s > deadline_s:
            status, end_s = "lost" if status == "lost" else "late", deadline_s
        due = due_s.get(device, math.inf)
        if status == "lost":
            # The round waits for a lost device until the deadline, or else its expected end.
            noticed_s = start_s + (report.elapsed_s or 0.0)
            end_s = deadline_s if deadline_s < math.inf else max(expected_s()[device], noticed_s)
            due = end_s
        due = (min(due, deadline_s) if due < math.inf else end_s) - start_s
        outcomes[device] = Outcome(status, step_list, report, began, took, finished, end_s, due)

    return without_dependants(phase, outcomes)


def without_dependants(phase: Phase, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
    """Mark as late every device whose result depends on a device that did not finish."""
    dropped = {device for device, outcome in outcomes.items() if outcome.status != "ok"}
    late = downstream_devices(phase, dropped) - dropped
    return outcomes | {device: outcomes[device]._replace(status="late") for device in late}


def _fill_unmeasured(
    step_list: StepList, known: Sequence[float], rates: Sequence[float]
) -> Sequence[float]:
    """Durations for all steps. An unmeasured transfer is bytes / rate; a computation, infinite."""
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
    """Each device's end time if none had been lost. Unmeasured steps take their modelled time."""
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
    """Each device's end time if every measured step had taken exactly its emulated duration."""
    due = {}
    for device, step_list in phase.steps_by_device.items():
        details = reports[device].details
        known = [details[i].due_s if i in details else math.nan for i in range(len(step_list))]
        due[device] = _fill_unmeasured(step_list, known, rates[device])
    return schedule_steps(phase, due, start_s, link_dynamics).ends()
