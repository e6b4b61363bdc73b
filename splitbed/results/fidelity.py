"""How closely a run kept to its scenario's speeds and rates, computed from its records alone.

Every figure is a relative error, so 0.03 is 3% more than was stated. A figure is None if the run's
clock does not measure it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitbed.results.reader import Record
from splitcore.config.units import DELAY

_LAG_WARNING = 0.05


class Errors(NamedTuple):
    """The emulation errors of one round."""

    latency_s: float
    lag_s: float | None
    links: Sequence[float]
    """achieved rate / stated rate - 1, for each device and direction."""
    compute: Sequence[float]
    """emulated seconds / (FLOPs / speed) - 1, for each device.

    The error is positive where a device's blocks are less efficient than the reference workload.
    """
    host_flops_per_s: float | None


class FidelityMeter:
    """Computes each round's `Errors` from its record."""

    def __init__(self, scenario: Record) -> None:
        self._realtime = scenario["clock"] == "realtime"
        self._measured = (
            scenario["clock"] != "simulated" and scenario["emulation"]["compute"] == "measured"
        )
        self._constant_directions = [
            _constant_directions(g) for g in scenario["devices"] for _ in range(g["count"])
        ]

    def errors(self, record: Record) -> Errors:
        devices = record["devices"]
        return Errors(
            record["latency_s"],
            record["lag_s"],
            self._links(devices) if self._realtime else (),
            _compute(devices) if self._measured else (),
            record["host_flops_per_s"] if self._measured else None,
        )

    def _links(self, devices: Sequence[Record]) -> list[float]:
        errors = []
        for device, directions in zip(devices, itertools.cycle(self._constant_directions)):
            share = device["airtime"] * len(devices) if device["airtime"] else 1
            for direction in () if device.get("native") else directions:
                stated = device[f"{direction}link_bps"]
                if stated and (achieved := device[f"achieved_{direction}_bps"]):
                    errors.append(achieved / (stated * share) - 1)
        return errors


def _constant_directions(group: Record) -> list[str]:
    """Return the link directions with no delay and no trace, where bits / seconds is the rate."""
    delays = group["delay"] if isinstance(group["delay"], list) else [group["delay"]]
    if any(map(DELAY.read, delays)):
        return []
    links = {direction: group[f"{direction}link"] for direction in ("up", "down")}
    if isinstance(links["down"], dict) and "times_uplink" in links["down"]:
        links["down"] = links["up"]
    return [d for d, link in links.items() if not (isinstance(link, dict) and "trace" in link)]


def _compute(devices: Sequence[Record]) -> list[float]:
    errors = []
    for device in devices:
        steps = [s for s in device["steps"] if s["resource"] == "device" and s.get("flops")]
        if steps and device["flops_per_s"] and not (device.get("native") or device.get("hardware")):
            due_s = sum(step["flops"] for step in steps) / device["flops_per_s"]
            errors.append(sum(step["duration_s"] for step in steps) / due_s - 1)
    return errors


def fidelity(rounds: Sequence[Errors]) -> Record:
    """Aggregate the rounds' errors into the `fidelity` section of summary.json."""
    lags = [errors.lag_s for errors in rounds if errors.lag_s is not None]
    time_s = sum(errors.latency_s for errors in rounds)
    links = [error for errors in rounds for error in errors.links]
    compute = [error for errors in rounds for error in errors.compute]
    hosts = [errors.host_flops_per_s for errors in rounds if errors.host_flops_per_s]
    return {
        "lag": sum(lags) / time_s if lags and time_s else None,
        "link_error_median": _percentile(links, 50),
        "link_error_worst": max(links, key=abs, default=None),
        "compute_error_median": _percentile(compute, 50),
        "compute_error_p5": _percentile(compute, 5),
        "compute_error_p95": _percentile(compute, 95),
        "host_drift": max(hosts) / min(hosts) - 1 if hosts else None,
    }


def _percentile(values: Sequence[float], percent: int) -> float | None:
    return float(np.percentile(values, percent)) if values else None


def describe_fidelity(found: Record) -> dict[str, str]:
    """Describe each measured figure of a `fidelity` section. Returns text by label."""
    lines = {}
    if found["lag"] is not None:
        lines["lag"] = f"{found['lag']:+.1%} against the stated speeds and rates"
        if found["lag"] > _LAG_WARNING:
            lines["lag"] += "; the host fell behind, so raise emulation.time_scale"
    if found["link_error_median"] is not None:
        lines["link rates"] = (
            f"{found['link_error_median']:+.1%} against those stated at the median, "
            f"{found['link_error_worst']:+.1%} at worst"
        )
    if found["compute_error_median"] is not None:
        lines["device compute"] = (
            f"{found['compute_error_median']:+.0%} against FLOPs over speed at the median, 9 in 10 "
            f"from {found['compute_error_p5']:+.0%} to {found['compute_error_p95']:+.0%}"
        )
    if found["host_drift"] is not None:
        lines["host speed"] = (
            f"varied by {found['host_drift']:.0%}, and the reference workload followed it"
        )
    return lines


def describe_hardware(summary: Record) -> dict[str, str]:
    """Describe the prediction error of each hardware model in the run. Returns text by name."""
    lines = {}
    for hardware in summary.get("hardware", ()):
        lines[hardware["name"]] = (
            f"times are predicted, not measured; on other models the error was "
            f"{hardware['median_error']:.0%} at the median "
            f"and {hardware['worst_error']:.0%} at worst"
        )
        if hardware["outside_range"]:
            outside = "; ".join(hardware["outside_range"])
            lines[hardware["name"]] += f". This run is far outside the range checked: {outside}"
    return lines
