"""Probes: scenarios that each expose one emulation error, and functions that measure that error.

The doctor and the benchmarks share them. Every probe names its planner, estimator and codec.
"""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.results.reader import Record
from splitbed.scenarios.load import validated
from splitcore.errors import SplitbedError
from splitcore.runtime.interrupt import Interrupted

RawScenario = dict[str, Any]
"""An unvalidated scenario, as its file would state it."""

LINK_MEDIAN, LINK_WORST, COMPUTE, LAG = 0.02, 0.05, 0.05, 0.05
"""The largest relative errors that the doctor accepts."""
SHORTEST_TRANSFER_S = 0.05
DEVICE = {"speed": "1 GFLOP/s", "uplink": "10 Mbit/s", "downlink": "30 Mbit/s"}
"""The device that compute and lag are measured on. It trains `lenet` on batches of 32."""

_PLUGINS = Path(__file__).with_name("plugins.py")
_COMMON: RawScenario = {
    "planner": {"name": "fixed", "cuts": [1, 4]},
    "estimator": "hypercube",
    "codec": "fp32",
    "data": {"name": "digits", "shards": 1},  # so that batches do not shrink with more devices
    "train": {"batch_size": 32, "lr": 0.001, "eval_every": 0},
}


def run_probe(given: RawScenario, attach: str | None = None) -> list[Record]:
    """Run a probe, and return its round records."""
    with TemporaryDirectory(prefix="splitbed-") as scratch:
        scenario = validated(json.loads(json.dumps(_COMMON | given)), [], "probe")
        folder = launch(scenario, "probe", Path(scratch), attach, collector := _RoundCollector())
    if folder.summary["status"] == "interrupted":
        raise Interrupted
    if folder.summary["status"] != "finished":
        raise SplitbedError(folder.summary["error"])
    if any(device["status"] == "lost" for line in collector.rounds for device in line["devices"]):
        raise SplitbedError("a device was lost during the measurement; is the host out of memory?")
    return collector.rounds


class _RoundCollector(Callback):
    def __init__(self) -> None:
        self.rounds: list[Record] = []

    def round(self, record: Record) -> None:
        self.rounds.append(record)


def links(count: int, seconds: float, rounds: int, time_scale: float = 1) -> RawScenario:
    """A probe with `count` links from 1 to 300 Mbit/s, whose transfers last just over `seconds`."""
    width = 4 * round(2500 * seconds)  # at 1 Mbit/s, that makes a batch of about three
    rates = [300 ** (step / max(count - 1, 1)) for step in range(count)]
    # A standing testbed with fewer devices takes the first groups, so put the extreme rates first.
    rates = [rates[~(turn // 2) if turn % 2 else turn // 2] for turn in range(count)]
    return {
        "clock": "realtime",
        "scheme": "u-psl",
        "rounds": rounds,
        "model": {"name": f"{_PLUGINS}:wide", "width": width},
        "planner": {"name": "fixed", "cuts": [1, 2]},
        "devices": [
            {"count": 1, "speed": "1000 GFLOP/s"}
            | dict.fromkeys(("uplink", "downlink"), f"{mbps:.3f} Mbit/s")
            | {"batch_size": math.ceil(mbps * 1e6 * seconds / (32 * width))}
            for mbps in rates
        ],
        "edges": {"count": 2, "speed": "1000 GFLOP/s"},
        "emulation": {"time_scale": time_scale, "compute": "modelled"},
    }


class Transfer(NamedTuple):
    """One measured transfer on a device's link."""

    direction: str
    shaper: str
    rate_bps: float
    error: float
    """duration / (bits / stated rate) - 1."""


def transfers(rounds: Iterable[Record]) -> list[Transfer]:
    """Return the transfers whose expected duration is at least `SHORTEST_TRANSFER_S`."""
    found = []
    for device in (device for line in rounds for device in line["devices"]):
        for step in (step for step in device["steps"] if "bytes" in step):
            rate_bps = device[f"{step['resource']}link_bps"]
            if (due_s := 8 * step["bytes"] / rate_bps) >= SHORTEST_TRANSFER_S:
                error = step["duration_s"] / due_s - 1
                found.append(Transfer(step["resource"], step["shaper"], rate_bps, error))
    return found


def median_and_worst(measured: Sequence[Transfer]) -> tuple[float, float]:
    errors = [abs(transfer.error) for transfer in measured]
    return statistics.median(errors), max(errors)


def identical_devices(clock: str, devices: int, rounds: int) -> RawScenario:
    """A probe with identical devices. Edges are unshared, so expected round time is constant."""
    return {
        "clock": clock,
        "scheme": "u-sfl",
        "rounds": rounds,
        "devices": {"count": devices, **DEVICE},
        "edges": {"count": 2, "speed": "1 GFLOP/s", "shared": False, "link": "100 Mbit/s"},
    }


def varying_participants(clock: str, sizes: list[int]) -> RawScenario:
    """Identical devices at time scale 1, of which `sizes[i]` train in round i + 1."""
    planner = {"name": f"{_PLUGINS}:FirstDevices", "sizes": sizes}
    return identical_devices(clock, max(sizes), len(sizes)) | {
        "planner": planner,
        "emulation": {"time_scale": 1},
    }


def by_participants(rounds: Iterable[Record]) -> dict[int, list[Record]]:
    """Group rounds by their number of participants, in increasing order."""
    groups = defaultdict(list)
    for line in rounds:
        groups[line["participants"]].append(line)
    return dict(sorted(groups.items()))


def compute_s(rounds: Iterable[Record]) -> float:
    """The median emulated compute time of a device in a round."""
    devices = (device for line in rounds for device in line["devices"])
    return float(statistics.median(d["compute_s"] for d in devices if d["status"] == "ok"))


def lag(rounds: Iterable[Record]) -> float:
    """The median over rounds of lag / (latency - lag)."""
    return float(statistics.median(r["lag_s"] / (r["latency_s"] - r["lag_s"]) for r in rounds))
