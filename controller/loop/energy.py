"""The energy that each device uses in a round, and when its battery runs out."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from controller.loop.deadline import Outcome
from splitcore.arrays import Floats
from splitcore.config.scenario import Scenario
from splitcore.schedule.energy import energy_j, power_w
from splitcore.schedule.steps import Resource

_RESOURCES: tuple[Resource, ...] = "device", "up", "down"
"""The steps in which a device computes, sends and receives."""


class RoundEnergy(NamedTuple):
    """Joules, shape (devices,). NaN for a device with no stated power, or no battery."""

    spent_j: Floats
    left_j: Floats
    emptied: list[int]
    """The devices whose batteries ran out in this round."""


class EnergyAccount:
    """Each device's energy use and remaining battery over a run."""

    def __init__(self) -> None:
        self.spent_j = np.zeros(0)
        """Joules since the start of the run, shape (devices,)."""

    def fit(self, scenario: Scenario) -> None:
        """Size the arrays for the scenario's devices: at the start, and whenever devices join."""
        self._power_w = power_w(scenario)
        self._metered = not np.isnan(self._power_w).all()
        self._battery_j = np.array([group.battery for group in scenario.device_groups()], float)
        self.spent_j = np.pad(self.spent_j, (0, len(self._battery_j) - len(self.spent_j)))

    def left_j(self) -> Floats:
        left_j: Floats = np.maximum(self._battery_j - self.spent_j, 0)
        return left_j

    def empty(self) -> set[int]:
        return set(np.flatnonzero(self.left_j() == 0).tolist()) if self._metered else set()

    def cut_off(
        self, moved: Mapping[int, Outcome], trained: Mapping[int, Outcome]
    ) -> dict[int, Outcome]:
        """The outcomes of the devices whose batteries run out before they finish training."""
        left_j, lost = self.left_j(), {}
        for device, outcome in trained.items() if self._metered else ():
            if np.isnan(left_j[device]):
                continue
            times, used_j = self._used_j(device, filter(None, (moved.get(device), outcome)))
            if used_j[-1] > left_j[device]:
                lost[device] = outcome.lost_at(float(np.interp(left_j[device], used_j, times)))
        return lost

    def charge(
        self,
        present: Collection[int],
        phases: Iterable[Mapping[int, Outcome]],
        cut_off: Collection[int],
        latency_s: float,
    ) -> RoundEnergy | None:
        """A device that is present draws power until the round ends, or until it is lost."""
        if not self._metered:
            return None
        on_s, busy_s = np.zeros(len(self.spent_j)), np.zeros((3, len(self.spent_j)))
        on_s[list(present)] = latency_s
        for device, outcome in (*phase.items() for phase in phases):
            busy_s[:, device] += [spans[:, 1].sum() for spans in _busy(outcome)]
            if outcome.status == "lost":
                on_s[device] = min(outcome.end_s, latency_s)
        before_j = self.left_j()
        spent_j = energy_j(self._power_w, list(busy_s), on_s)
        ran_out = spent_j >= before_j
        ran_out[list(cut_off)] = True
        spent_j[ran_out] = before_j[ran_out]
        self.spent_j = np.where(ran_out, self._battery_j, self.spent_j + spent_j)
        emptied = np.flatnonzero(ran_out & (before_j > 0)).tolist()
        return RoundEnergy(spent_j, self.left_j(), emptied)

    def _used_j(self, device: int, outcomes: Iterable[Outcome]) -> tuple[Floats, Floats]:
        """The times at which the device's power changes, and the joules used up to each time."""
        by_state = [np.concatenate(each) for each in zip(*map(_busy, outcomes), strict=True)]
        times = np.unique([0.0, *np.concatenate(by_state).cumsum(axis=1).ravel()])
        busy_s = [_time_in(spans, times) for spans in by_state]
        return times, energy_j(self._power_w[:, device], busy_s, times)


def _busy(outcome: Outcome) -> list[Floats]:
    """For each of `_RESOURCES`: its busy intervals as (start, duration), shape (intervals, 2)."""
    return [np.reshape(outcome.busy_spans(resource), (-1, 2)) for resource in _RESOURCES]


def _time_in(spans: Floats, times: Floats) -> Floats:
    """For each of `times`: the total seconds of the intervals `spans` that lie before it."""
    starts, ends = np.sort(spans.cumsum(axis=1), axis=0).T

    def since(moments: Floats) -> Floats:
        passed = np.searchsorted(moments, times)
        total: Floats = passed * times - np.append(0, moments.cumsum())[passed]
        return total

    return since(starts) - since(ends)
