"""From runs to numbers: a row for each run, and a row of means and intervals for each setting."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splitbed.sweeps.grid import Point
from splitbed.sweeps.intervals import interval
from splitbed.sweeps.runs import CachedRun
from splitcore.arrays import Floats

_MEASURES = (
    *("latency_s", "time_s", "participants", "regret", "energy_j", "memory_bytes"),
    *("accuracy", "balanced_accuracy", "time_to_target_s"),
)


class Setting(NamedTuple):
    """A point of the grid, with its runs."""

    point: Point
    runs: Mapping[int, CachedRun]
    """The runs by seed. Empty if any failed, since a mean over the rest would be biased."""


def run_table(settings: Sequence[Setting], target: float | None) -> pd.DataFrame:
    """A row for each run."""
    return pd.DataFrame(
        {**point.values, "seed": seed, **_measures(run, target)}
        | {"folder": str(run.folder) if run.folder else None}
        for point, runs in settings
        for seed, run in runs.items()
    )


def setting_table(settings: Sequence[Setting], target: float | None) -> pd.DataFrame:
    """A row for each setting, with means, intervals and paired differences from its reference.

    A measure that any seed lacks, such as the time to a target never reached, has no mean.
    """
    measured = [_by_seed(runs, target) for _, runs in settings]
    rows = []
    for index, (point, runs) in enumerate(settings):
        row: dict[str, Any] = {**point.values, "seeds": len(runs)}
        if target is not None:
            row["reached"] = int(np.isfinite(measured[index]["time_to_target_s"]).sum())
        first = reference(settings, index)
        for name, values in measured[index].items():
            theirs = measured[first][name]
            paired = first != index and len(theirs) == len(values)
            row |= _columns(name, values)
            row |= _columns(f"{name}_diff", values - theirs if paired else values[:0])
        rows.append(row)
    return pd.DataFrame(rows)


def reference(settings: Sequence[Setting], index: int) -> int:
    """The index of the setting to compare with: the first that differs only in the first key."""
    others = [list(point.values.values())[1:] for point, _ in settings]
    return others.index(others[index])


def _columns(name: str, values: Floats) -> dict[str, float]:
    found = map(float, interval(values)) if len(values) else [math.nan] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))


def _by_seed(runs: Mapping[int, CachedRun], target: float | None) -> dict[str, Floats]:
    measures = [_measures(run, target) for run in runs.values()]
    names = _MEASURES[:-1] if target is None else _MEASURES
    return {name: np.array([run[name] for run in measures]) for name in names}


def _measures(run: CachedRun, target: float | None) -> dict[str, float]:
    found = {name: run.rounds[name].mean() for name in ("latency_s", "participants")}
    for name in "time_s", "regret", "energy_j", "memory_bytes", "accuracy", "balanced_accuracy":
        found[name] = math.nan if run.summary.get(name) is None else run.summary[name]
    if target is not None:
        times_s = run.rounds["time_s"][run.rounds["accuracy"] >= target]
        found["time_to_target_s"] = times_s[0] if len(times_s) else math.nan
    return found
