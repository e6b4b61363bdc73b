"""Several runs side by side: a table, the settings in which they differ, and common charts."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from splitbed.display import formatting, palette
from splitbed.display.formatting import SPENT
from splitbed.display.plotting import line_style
from splitbed.report import series
from splitbed.report.charts import X_AXES
from splitbed.report.drawing import Chart, Legend, swatch
from splitbed.report.history import History
from splitbed.report.page import card, render, tiles
from splitcore.arrays import Floats

Runs = Mapping[str, History]
"""The runs' histories, by label."""

_LABEL_LETTERS = 26


def labelled(histories: Mapping[Path, History]) -> Runs:
    """Label each run by its name, adding its path if names collide."""
    uses = Counter(history.name for history in histories.values())
    return {
        history.name if uses[history.name] == 1 else f"{history.name} ({folder})": history
        for folder, history in histories.items()
    }


def comparison(runs: Runs) -> str:
    return render(
        "comparison",
        title=" / ".join(runs),
        runs=runs,
        tiles={label: tiles(history) for label, history in runs.items()},
        colours=[line_style(index, 0)["color"] for index in range(len(runs))],
        differences=_differences(runs),
        cards=[card(name, chart) for name, chart in charts_of(runs).items()],
    )


def charts_of(runs: Runs) -> dict[str, Chart]:
    def any_has(key: str) -> bool:
        return any(history.has(key) for history in runs.values())

    if not any_has("round"):
        return {}
    smoothed = "Long runs are shown as means over several rounds."
    charts = {}
    for name, label, caption in (
        ("accuracy", "test accuracy", "On the test set."),
        ("loss", "training loss", smoothed),
    ):
        for ending, (x, word) in X_AXES.items() if any_has(name) else ():
            draw = partial(_curves, runs, x, label, partial(History.column, key=name))
            charts[name + ending] = Chart(f"{name.title()} against {word}", caption, draw)
    latency = partial(History.column, key="latency_s")
    charts["latency"] = Chart(
        "Round time", smoothed, partial(_curves, runs, "round", "round time (s)", latency)
    )
    charts["latency_cdf"] = Chart(
        "Distribution of round times", "Further left is faster.", partial(_distribution, runs)
    )
    for name, title, bars in (
        ("time", "Where the time went", _time),
        ("bytes", "Bytes by transfer", _bytes),
    ):
        charts[name] = Chart(
            title,
            "In the mean round.",
            partial(bars, runs),
            height_in=max(2.9, 1.2 + 0.22 * len(runs)),
        )
    if any_has("regret"):
        draw = partial(_curves, runs, "round", "cumulative regret (1/s)", _regret)
        charts["regret"] = Chart("Regret", "Against matching on the oracle's speeds.", draw)
    return charts


def _regret(history: History) -> Floats:
    return series.cumulative_regret(history) if history.has("regret") else history.column("regret")


def _curves(
    runs: Runs, x: str, label: str, values: Callable[[History], Floats], axes: Axes
) -> Legend:
    legend = []
    for index, (name, history) in enumerate(runs.items()):
        at, y = series.points(history, x, values(history))
        if len(y):
            (line,) = axes.plot(at, y, **line_style(index, len(y)))
            line.set_linewidth(1 if len(y) > 50 else 1.5)
            legend.append((name, line))
    series.label_x(axes, x)
    axes.set_ylabel(label)
    if label.endswith("accuracy"):
        series.label_percent(axes, label)
    return legend


def _distribution(runs: Runs, axes: Axes) -> Legend:
    legend = [
        (name, axes.ecdf(history.column("latency_s"), **line_style(index, 1000)))
        for index, (name, history) in enumerate(runs.items())
        if history.rounds
    ]
    axes.set_xlabel("round time (s)")
    series.label_percent(axes, "share of rounds")
    return legend


def _time(runs: Runs, axes: Axes) -> Legend:
    parts = {
        label: (
            palette.SPENT_COLOURS[part],
            [history.spent(part).sum() for history in runs.values()],
        )
        for part, label in SPENT.items()
    }
    axes.set_xlabel("seconds")
    return _stacked(runs, parts, axes)


def _bytes(runs: Runs, axes: Axes) -> Legend:
    most = max(
        history.sent_bytes.total() / max(len(history.rounds), 1) for history in runs.values()
    )
    size, unit = formatting.scale(most, "B")
    names = formatting.TRANSFER_LABELS | {
        name: "" for history in runs.values() for name in history.sent_bytes
    }
    parts = {
        formatting.transfer_label(name): (
            colour,
            [history.sent_bytes[name] / size for history in runs.values()],
        )
        for name, colour in zip(names, itertools.cycle(palette.KINDS))
    }
    axes.set_xlabel(unit)
    return _stacked(runs, parts, axes)


def _stacked(runs: Runs, totals: Mapping[str, tuple[str, Sequence[float]]], axes: Axes) -> Legend:
    """Draw a stacked bar for each run, of its totals divided by its number of rounds."""
    rounds = np.array([max(len(history.rounds), 1) for history in runs.values()])
    legend, left = [], np.zeros(len(runs))
    for label, (colour, total) in totals.items():
        if (widths := np.array(total) / rounds).max() > 1e-9:
            axes.barh(range(len(runs)), widths, 0.6, left, color=colour)
            legend.append(swatch(label, colour))
            left = left + widths
    labels = [formatting.printable(name, _LABEL_LETTERS) for name in runs]
    axes.set_yticks(range(len(runs)), labels, parse_math=False)
    axes.set_xlim(0, 1.03 * left.max() or 1)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return legend


def _differences(runs: Runs) -> dict[str, list[str]]:
    """Each key whose value is not the same in all the scenarios."""
    settings = [dict(_flat(history.scenario)) for history in runs.values()]
    keys = dict.fromkeys(key for entry in settings for key in entry if key != "name")
    values = {key: [entry.get(key, formatting.NOTHING) for entry in settings] for key in keys}
    return {key: entry for key, entry in values.items() if len(set(entry)) > 1}


def _flat(value: Any, *path: str) -> Iterator[tuple[str, str]]:
    """Yield (key path, value) pairs, with key paths as `--set` writes them."""
    if path in (("model",), ("planner",), ("estimator",), ("codec",)) and isinstance(value, str):
        value = {"name": value}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(inner, *path, str(key))
    elif value is not None:
        text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
        yield ".".join(path), text
