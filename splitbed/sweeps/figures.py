"""A sweep's two figures, with 95% intervals: the table's means, and curves over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splitbed.display import palette
from splitbed.display.plotting import line_style, settings, tidy, whole_numbers
from splitbed.sweeps.grid import labelled
from splitbed.sweeps.intervals import interval
from splitbed.sweeps.runs import CachedRun
from splitbed.sweeps.statistics import Setting
from splitbed.sweeps.tables import Measure, shown_measures
from splitcore.arrays import Floats

_STYLE = {"font.size": 9, "text.parse_math": False, "axes.formatter.useoffset": False}
_POINTS = 200
_LETTER_IN, _ROW_IN = 0.075, 0.2


def draw(
    results: Sequence[Setting], table: pd.DataFrame, target: float | None
) -> dict[str, Figure]:
    with settings(_STYLE):
        figures = {"means": _means(results, table, target), "curves": _curves(results, target)}
        for figure in figures.values():
            figure.draw_without_rendering()  # creates the ticks while _STYLE applies
    return figures


def _means(results: Sequence[Setting], table: pd.DataFrame, target: float | None) -> Figure:
    """Plot the means. The x axis is the last varying numeric key, or else the last of several."""
    measures, keys = shown_measures(table, target), list(results[0].point.values)
    along = [k for k in keys if pd.api.types.is_numeric_dtype(table[k]) and table[k].nunique() > 1]
    if not (along := along or keys[1:]):
        labels = [point.label for point, _ in results]
        size = 2.5 * len(measures) + _LETTER_IN * max(map(len, labels)), 0.8 + 0.27 * len(labels)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(1, len(measures), sharey=True)
        for axes, measure in zip(panels, measures, strict=True):
            _rows(axes, table, measure)
        panels[0].set_yticks(range(len(labels)), labels)
        panels[0].set_ylim(len(labels) - 0.5, -0.5)
        return figure
    across = along[-1]
    series = [labelled({k: v for k, v in p.values.items() if k != across}) for p, _ in results]
    figure = Figure((3.1 * len(measures), 2.9), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        lines = _lines(axes, table, measure, across, series)
    _legend(figure, lines if len(lines) > 1 else {})
    return figure


def _errors(table: pd.DataFrame, measure: Measure) -> tuple[Floats, Floats]:
    means, highs = (table[measure.column + end].to_numpy() * measure.scale for end in ("", "_high"))
    return means, highs - means


def _rows(axes: Axes, table: pd.DataFrame, measure: Measure) -> None:
    tidy(axes)
    means, halves = _errors(table, measure)
    for place, row in enumerate(table.to_dict("records")):
        if math.isnan(means[place]):
            why = (
                f"{row.get('reached')} of {row['seeds']} reached"
                if "target" in measure.column
                else ""
            )
            where: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
            axes.text(0.03, place, why if row["seeds"] else "failed", color=palette.GREY, **where)
            continue
        colour = palette.BLUE if place else palette.ORANGE
        axes.errorbar(means[place], place, xerr=halves[place], fmt="o", ms=4, capsize=2.5, c=colour)
    axes.set_xlabel(measure.title)
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(axis="y", length=0)
    if not measure.compared:
        axes.set_xlim(0, 1.08 * np.nanmax(means + np.nan_to_num(halves)) or 1)
    if np.isnan(means).all():
        axes.set_xticks([])


def _lines(
    axes: Axes, table: pd.DataFrame, measure: Measure, across: str, series: list[str]
) -> dict[str, Artist]:
    tidy(axes)
    numeric = pd.api.types.is_numeric_dtype(table[across])
    places, names = pd.factorize(table[across])
    x = table[across].to_numpy(float) if numeric else places
    means, halves = _errors(table, measure)
    lines: dict[str, Artist] = {}
    for index, label in enumerate(dict.fromkeys(series)):
        rows = sorted(np.flatnonzero(np.array(series) == label), key=x.__getitem__)
        look = line_style(index, points=1)
        lines[label] = axes.errorbar(x[rows], means[rows], halves[rows], capsize=2.5, **look)[0]
    if numeric and 0 < 50 * x.min() < x.max():
        axes.set_xscale("log")
        axes.minorticks_off()
    if not numeric or len(names) <= 6:
        slanted = sum(len(str(name)) for name in names) > 30
        turn: dict[str, Any] = {"rotation": 30, "ha": "right"} if slanted else {}
        axes.set_xticks(pd.unique(x), list(map(str, names)), **turn)
    axes.set(xlabel=across, ylabel=measure.title)
    if not measure.compared:
        axes.set_ylim(0, 1.08 * np.nanmax(means + np.nan_to_num(halves)) or 1)
    if "target" in measure.column and np.isnan(means).any():
        axes.set_title("only where every seed reached it", fontsize=8, color=palette.GREY)
    return lines


def _curves(results: Sequence[Setting], target: float | None) -> Figure:
    figure = Figure((6.2, 3.4), layout="constrained")
    tidy(axes := figure.subplots())
    tested = [
        (point, runs)
        for point, runs in results
        if runs and all(np.isfinite(run.rounds["accuracy"]).any() for run in runs.values())
    ]
    lines: dict[str, Artist] = {}
    for index, (point, runs) in enumerate(
        tested or [setting for setting in results if setting.runs]
    ):
        x, by_seed = (_accuracy_by_time if tested else _time_by_round)(list(runs.values()))
        mean, low, high = interval(by_seed)
        look = line_style(index, len(x))
        (lines[point.label],) = axes.plot(x, mean, **look)
        axes.fill_between(x, low, high, color=look["color"], alpha=0.13, linewidth=0)
    if tested:
        axes.set(xlabel="emulated time (s)", ylabel="accuracy (%)", xlim=(0, None), ylim=(0, 100))
    else:
        axes.set(xlabel="round", ylabel="emulated time (s)", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(whole_numbers())
    if target is not None:
        axes.axhline(100 * target, color=palette.GREY, linewidth=0.8, linestyle=":")
    _legend(figure, lines)
    return figure


def _accuracy_by_time(runs: Sequence[CachedRun]) -> tuple[Floats, Floats]:
    """Return the mean time of each evaluation, and accuracy in %, shape (seeds, evaluations)."""
    tests = [run.rounds[np.isfinite(run.rounds["accuracy"])] for run in runs]
    times_s = np.mean([rows["time_s"] for rows in tests], axis=0)
    return times_s, 100 * np.array([rows["accuracy"] for rows in tests])


def _time_by_round(runs: Sequence[CachedRun]) -> tuple[Floats, Floats]:
    shown = np.unique(np.linspace(0, len(runs[0].rounds) - 1, _POINTS).astype(int))
    return runs[0].rounds["round"][shown], np.array([run.rounds["time_s"][shown] for run in runs])


def _legend(figure: Figure, lines: dict[str, Artist]) -> None:
    """Put the legend below the axes, and enlarge the figure to make room."""
    if not lines:
        return
    columns = max(int(figure.get_figwidth() / (0.6 + _LETTER_IN * max(map(len, lines)))), 1)
    figure.set_figheight(figure.get_figheight() + _ROW_IN * math.ceil(len(lines) / columns))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns, frameon=False)
