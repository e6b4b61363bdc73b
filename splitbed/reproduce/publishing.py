"""Findings as files: each figure as PDF, PNG and CSV, and the table of claims."""

import csv
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from splitbed.display.plotting import line_style, save, tidy, whole_numbers
from splitbed.reproduce.findings import Claim, Findings, LineChart, Pictures
from splitbed.sweeps.intervals import interval


def publish(findings: Findings, folder: Path, table_name: str) -> None:
    styles: dict[str, int] = {}
    for found in findings.figures:
        if isinstance(found, LineChart):
            figure = _draw_chart(found, styles)
            header, rows = (
                ("series", found.x_label, found.y_label, "low 95%", "high 95%"),
                _points(found),
            )
        else:
            figure = _draw_pictures(found)
            header, rows = (
                ("panel", *(found.axes or ("row", "column")), "channel", "value"),
                _cells(found),
            )
        for suffix in "pdf", "png":
            save(figure, folder / f"{found.name}.{suffix}")
        _write_csv(folder / f"{found.name}.csv", header, rows)
    _write_csv(folder / f"{table_name}.csv", Claim._fields, findings.claims)
    table = [[name.title() for name in Claim._fields], ["---"] * 4, *findings.claims]
    lines = [*findings.method, "", *(f"| {' | '.join(row)} |" for row in table)]
    (folder / f"{table_name}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _draw_chart(chart: LineChart, styles: dict[str, int]) -> Figure:
    figure = Figure((5.4, 4.1), layout="constrained")
    axes = figure.subplots()
    for label, (x, trials) in chart.curves.items():
        mean, low, high = interval(trials)
        look = line_style(styles.setdefault(label, len(styles)), len(mean))
        axes.plot(x, mean, label=label, **look)
        axes.fill_between(x, low, high, color=look["color"], alpha=0.13, linewidth=0)
        if np.asarray(x).dtype.kind == "i":
            axes.xaxis.set_major_locator(whole_numbers())
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.set_title(chart.title, loc="left", fontsize=10, fontweight="bold")
    tidy(axes)
    figure.legend(
        loc="outside lower center",
        ncols=3 if len(chart.curves) > 4 else 4,
        frameon=False,
        fontsize=8.5,
    )
    return figure


def _draw_pictures(pictures: Pictures) -> Figure:
    count = len(pictures.panels)
    figure = Figure((max(5.4, 2.6 * count), 3.8 if pictures.axes else 3.1), layout="constrained")
    figure.suptitle(pictures.title, x=0.02, ha="left", fontsize=10, fontweight="bold")
    for axes, (label, cells) in zip(
        figure.subplots(1, count, squeeze=False)[0], pictures.panels.items(), strict=True
    ):
        axes.set_title(label, fontsize=9)
        if pictures.axes is None:
            axes.imshow(cells, interpolation="nearest")
            axes.set_axis_off()
            continue
        rows, columns = cells.shape
        axes.imshow(
            cells, "Oranges", alpha=0.6, aspect="auto", extent=(0.5, columns + 0.5, rows + 0.5, 0.5)
        )
        axes.set(ylabel=pictures.axes[0], xlabel=pictures.axes[1])
        for row, column in np.argwhere(np.isfinite(cells)):
            axes.text(column + 1, row + 1, f"{cells[row, column]:.2f}", ha="center", va="center")
    return figure


def _points(chart: LineChart) -> Iterable[Sequence[object]]:
    return [
        (label, *("" if np.isnan(value) else f"{value:.6g}" for value in point))
        for label, (x, trials) in chart.curves.items()
        for point in zip(np.asarray(x), *interval(trials), strict=True)
    ]


def _cells(pictures: Pictures) -> Iterable[Sequence[object]]:
    return [
        (label, *(place + 1 for place in index), f"{value:.6g}")
        for label, cells in pictures.panels.items()
        for index, value in np.ndenumerate(np.atleast_3d(cells))
        if np.isfinite(value)
    ]


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(itertools.chain([header], rows))
