"""Computes each step's rate, duration and start time, for computations and transfers."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from splitcore.schedule.steps import LINKS, Phase, Step, StepList
from splitcore.world.links import LinkMap
from splitcore.world.world import Conditions

PerStep = Mapping[int, Sequence[float]]
"""Maps each device to one number per step of its step list."""


def step_rates(phase: Phase, conditions: Conditions) -> PerStep:
    """Each step's rate in FLOP/s or bytes/s, after the device's edge share and airtime."""
    device_speeds, edge_speeds = (speeds.tolist() for speeds in conditions.flops_per_s)
    result = {}
    for device, step_list in phase.steps_by_device.items():
        edge, _, share, airtime = phase.plan[device]
        bytes_per_bit = (airtime * len(device_speeds) if airtime else 1) / 8
        rate = {
            "device": device_speeds[device],
            "edge": edge_speeds[edge] * (share or 0.0),
            "up": conditions.uplink_bps.item(device, edge) * bytes_per_bit,
            "down": conditions.downlink_bps.item(device, edge) * bytes_per_bit,
        }
        result[device] = [rate[step.resource] if step.charged else math.inf for step in step_list]
    return result


def modelled(phase: Phase, rates: PerStep) -> PerStep:
    """Each step's duration in seconds: work / rate, or bytes / rate."""
    return {
        device: [
            step.work_or_bytes / rate for step, rate in zip(step_list, rates[device], strict=True)
        ]
        for device, step_list in phase.steps_by_device.items()
    }


class StepTimes(NamedTuple):
    """Each step's start time and duration, in seconds."""

    starts: PerStep
    durations: PerStep

    def ends(self) -> dict[int, float]:
        return {device: at[-1] + self.durations[device][-1] for device, at in self.starts.items()}


def earliest_start[T](
    step: Step, ends: Sequence[T], releases: Sequence[T], origin: T, later: Callable[[T, T], T]
) -> T:
    """The timing rule: a step starts once its input is ready and its resource is free.

    `ends` and `releases` say when each earlier step of the list ended and freed its resource.
    Times are seconds on the timeline, and sums of costs along a path in the planners' arrays.
    """
    start = ends[-step.depends_on] if 0 < step.depends_on <= len(ends) else origin
    return later(start, releases[-step.resource_after]) if step.resource_after else start


def schedule_steps(
    phase: Phase,
    durations: PerStep,
    start_s: float,
    link_dynamics: LinkMap,
    *,
    nominal: bool = True,
) -> StepTimes:
    """Start each step as soon as every step that it waits for has ended.

    With `nominal`, a transfer's duration is given as bytes / mean rate, and `link_dynamics` maps
    it to the real duration. A transfer frees its link one propagation delay before it ends.
    """
    if not (phase.waits or link_dynamics or phase.overlaps or phase.switch_s):
        return StepTimes(
            {d: list(accumulate(s[:-1], initial=start_s)) for d, s in durations.items()}, durations
        )
    starts: dict[int, list[float]] = {device: [] for device in phase.steps_by_device}
    lengths = {device: list(seconds) for device, seconds in durations.items()}
    ends: dict[int, list[float]] = {device: [] for device in phase.steps_by_device}
    releases: dict[int, list[float]] = {device: [] for device in phase.steps_by_device}

    def advance(device: int) -> bool:
        """Schedule a device's steps. Return False at one that waits for an unscheduled step."""
        started, ended, released = starts[device], ends[device], releases[device]
        seconds, origin_s = lengths[device], start_s + phase.switch_s.get(device, 0.0)
        for index, step in enumerate(phase.steps_by_device[device][len(ended) :], len(ended)):
            now = earliest_start(step, ended, released, origin_s, max)
            for other, awaited in phase.waits.get((device, index), ()):
                if awaited >= len(starts[other]):
                    return False
                now = max(now, ends[other][awaited])
            dynamics = link_dynamics.get((device, step.resource)) if seconds[index] else None
            if dynamics and nominal and now < math.inf:
                seconds[index] = dynamics.seconds(now, seconds[index])
            started.append(now)
            ended.append(end_s := now + seconds[index])
            released.append(end_s - (dynamics.delay_s if dynamics else 0.0))
        return True

    waiting = list(phase.steps_by_device)
    while waiting:
        waiting = [device for device in waiting if not advance(device)]
    return StepTimes(starts, lengths)


def critical_path(
    step_list: StepList, starts: Sequence[float], durations: Sequence[float], until_s: float
) -> dict[str, float]:
    """Seconds on each resource along the critical path that ends at `until_s`."""
    spent = dict.fromkeys(("device", "edge", *LINKS), 0.0)
    before = [index for index in range(len(step_list)) if starts[index] < until_s]
    while before:
        index = max(before, key=lambda i: (starts[i] + durations[i], i))
        spent[step_list[index].resource] += max(min(durations[index], until_s - starts[index]), 0.0)
        until_s = starts[index]
        offsets = step_list[index].depends_on, step_list[index].resource_after
        before = [index - offset for offset in offsets if 0 < offset <= index]
    return spent


def forecast(
    phase: Phase, conditions: Conditions, start_s: float, link_dynamics: LinkMap
) -> dict[int, float]:
    """Each device's end time in seconds, by the cost model alone."""
    return schedule_steps(
        phase, modelled(phase, step_rates(phase, conditions)), start_s, link_dynamics
    ).ends()


def downstream_devices(phase: Phase, dropped: set[int]) -> set[int]:
    """The dropped devices, and all whose results are built on theirs."""
    dropped = set(dropped)
    while dropped and (
        more := {
            device
            for (device, _), awaited in phase.waits.items()
            if device not in dropped and any(other in dropped for other, _ in awaited)
        }
    ):
        dropped |= more
    return dropped
