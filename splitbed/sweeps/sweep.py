"""A sweep from end to end: its grid, its runs, and the tables and figures that compare them."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from splitbed.scenarios.from_python import Source, name_of, scenario_from
from splitbed.sweeps import grid, tables
from splitbed.sweeps.grid import Point
from splitbed.sweeps.lock import lock_folder
from splitbed.sweeps.pool import Pool
from splitbed.sweeps.runs import CachedRun, RunSpec, run_all
from splitbed.sweeps.statistics import Setting, run_table, setting_table
from splitcore.errors import SplitbedError
lazy from controller.planners import PLANNERS
lazy from splitbed.display.plotting import save
lazy from splitbed.sweeps.figures import draw

MAX_SEEDS = 1000
type _Figure = Figure
"""A dataclass evaluates its annotations, but not an alias's value, so the import stays lazy."""


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """A sweep's results. Printing it shows the table."""

    path: Path
    table: pd.DataFrame
    """A row for each setting: means over the seeds, and their 95% intervals."""
    runs: pd.DataFrame
    """A row for each run."""
    figures: Mapping[str, _Figure]
    failures: Mapping[str, str]
    """The error of each setting that failed, by the setting's label."""
    text: str

    def __repr__(self) -> str:
        return self.text


def run_sweep(
    source: Source,
    vary: Mapping[str, Iterable[Any]],
    settings: Sequence[str],
    seeds: int,
    baselines: bool,
    target: float | None,
    jobs: int | None,
    out: Path | None,
) -> Sweep:
    if not 1 <= seeds <= MAX_SEEDS:
        raise SplitbedError(f"seeds: say how many, from 1 to {MAX_SEEDS:,}, not {seeds}")
    if jobs is not None and jobs < 1:
        raise SplitbedError(f"jobs: at least 1, not {jobs}")
    axes, folder = grid.checked_axes(vary), out or Path("runs", f"sweep-{name_of(source)}")
    with Pool() as pool:
        if baselines:
            axes = grid.with_planners(axes, scenario_from(source, settings), pool.call(_planners))
        points = grid.points(source, settings, axes, baselines)
        _check_target(target, points)
        with lock_folder(folder, ".splitbed-sweep"):
            results, failures = _run(points, seeds, folder, pool, jobs)
            pool.close()
            return _publish(results, failures, target, folder)


def _planners() -> list[str]:
    """List the built-in planners. Runs in the pool, where no user file shadows `controller`."""
    return list(PLANNERS)


def _check_target(target: float | None, points: Sequence[Point]) -> None:
    if target is None:
        return
    if not 0 < target <= 1:
        raise SplitbedError(f"target: write an accuracy from 0 to 1, such as 0.9, not {target:g}")
    if any(point.scenario.clock == "simulated" for point in points):
        raise SplitbedError("target: a simulation has no accuracy; set clock: virtual")
    if not all(point.scenario.train.eval_every for point in points):
        raise SplitbedError("target: accuracy is never tested; set train.eval_every")


def _run(
    points: Sequence[Point], seeds: int, folder: Path, pool: Pool, jobs: int | None
) -> tuple[list[Setting], dict[str, str]]:
    """Make the runs seed by seed, so that a failing setting is reported early."""
    specs = {}
    for turn in range(seeds):
        for index, point in enumerate(points):
            seed = point.scenario.seed + turn
            name = ", ".join(dict.fromkeys(filter(None, (point.scenario.name, point.label))))
            scenario = point.scenario.model_copy(update={"seed": seed, "name": name[:200]})
            # A simulation's records can take 50 MB, and only seconds to make again.
            whole = turn == 0 or scenario.clock != "simulated"
            specs[index, seed] = RunSpec(scenario, point.label, whole)
    runs: list[dict[int, CachedRun]] = [{} for _ in points]
    failures: dict[str, str] = {}
    for (index, seed), outcome in run_all(specs, folder, pool, jobs):
        if not isinstance(outcome, SplitbedError):
            runs[index][seed] = outcome
        elif (label := points[index].label) not in failures:
            failures[label] = str(outcome)
            print(f"error: {label}, seed {seed}: {outcome}", file=sys.stderr, flush=True)
    if all(point.label in failures for point in points):
        raise SplitbedError("every setting has a run that failed, so there is nothing to compare")
    return [
        Setting(point, dict(sorted(by_seed.items())) if len(by_seed) == seeds else {})
        for point, by_seed in zip(points, runs, strict=True)
    ], failures


def _publish(
    results: list[Setting], failures: dict[str, str], target: float | None, folder: Path
) -> Sweep:
    keys = list(results[0].point.values)
    table, runs = setting_table(results, target), run_table(results, target)
    rows, figures = tables.format_rows(table, keys, target), draw(results, table, target)
    for name, text in {
        "table.csv": tables.as_csv(table),
        "runs.csv": tables.as_csv(runs),
        "table.tex": tables.as_latex(rows, len(keys)),
    }.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name, figure in figures.items():
        for suffix in "pdf", "svg", "png":
            save(figure, folder / f"{name}.{suffix}")
    text = "\n".join([tables.as_text(rows, len(keys)), "", *_notes(results)])
    return Sweep(folder, table, runs, figures, failures, text)


def _notes(results: Sequence[Setting]) -> list[str]:
    seeds = max(len(runs) for _, runs in results)
    notes = [f"Means over {seeds} seeds, ± their 95% intervals."]
    notes = notes if seeds > 1 else ["One seed gives no intervals."]
    if len({next(iter(point.values.values()), None) for point, _ in results}) > 1:
        key, value = next(iter(results[0].point.values.items()))
        notes.append(f"Differences are from {key}={value}, taken seed by seed.")
    for point, runs in results:
        if lost := sum("lost" in run.summary["device_rounds"] for run in runs.values()):
            notes.append(f"Devices were lost in {lost} of the runs of {point.label}.")
        notes += (
            f"The host disturbed {point.label or 'the run'}, seed {seed}: {run.disturbance}. "
            "The same command makes that run again."
            for seed, run in runs.items()
            if run.disturbance
        )
    return notes
