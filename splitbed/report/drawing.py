"""Renders a `Chart` as SVG for a page, or as a matplotlib figure for print.

A page's figures have fixed margins, because fitting a layout costs more than drawing does. Names
that end in `_in` are in inches.
"""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from splitbed.display.formatting import printable
from splitbed.display.plotting import save, settings, tidy

Legend = Sequence[tuple[str, Artist]]
"""The entries of a legend."""

_INK = "#3B4350"
_STYLE: dict[Any, Any] = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "font.size": 8.5,
    "axes.edgecolor": "#9AA1AB",
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "splitbed",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_NARROW_IN, _WIDE_IN = 5.4, 11.2
_LETTER_IN, _ENTRY_IN, _ROW_IN = 0.066, 0.42, 0.19


class Chart(NamedTuple):
    """A chart that has not been drawn yet. `draw` fills the axes, and returns the legend if any."""

    title: str
    caption: str
    draw: Callable[[Axes], Legend | None]
    wide: bool = False
    height_in: float = 2.9


def swatch(label: str, colour: str) -> tuple[str, Artist]:
    """A legend entry that is a patch of colour."""
    return label, Patch(facecolor=colour)


def svg(chart: Chart) -> str:
    """Render an <svg> element for a page, with its text kept as text."""
    text = io.StringIO()
    with settings(_STYLE):
        _figure(chart).savefig(text, format="svg", metadata=_NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]


class Figures(Mapping[str, Figure]):
    """The charts as matplotlib figures, by name. Each is drawn on first access."""

    def __init__(self, charts: Mapping[str, Chart]) -> None:
        self._charts = charts
        self._drawn: dict[str, Figure] = {}

    def __getitem__(self, name: str) -> Figure:
        if name not in self._drawn:
            with settings(_STYLE):
                self._drawn[name] = figure = _figure(self._charts[name])
                figure.set_layout_engine("constrained")
                figure.draw_without_rendering()  # creates the ticks while _STYLE applies
        return self._drawn[name]

    def __contains__(self, name: object) -> bool:
        return name in self._charts

    def __iter__(self) -> Iterator[str]:
        return iter(self._charts)

    def __len__(self) -> int:
        return len(self._charts)

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self)}>"

    def export(self, folder: Path) -> None:
        for name, figure in self.items():
            for suffix in "pdf", "svg":
                save(figure, folder / f"{name}.{suffix}")


def _figure(chart: Chart) -> Figure:
    width_in = _WIDE_IN if chart.wide else _NARROW_IN
    figure = Figure((width_in, chart.height_in))
    axes = figure.add_subplot()
    tidy(axes)
    axes.locator_params(nbins=5)
    legend = chart.draw(axes)
    height_in = max(
        chart.height_in, 1.5 + _ROW_IN * (rows := _legend(figure, legend) if legend else 0)
    )
    figure.set_figheight(height_in)
    figure.subplots_adjust(
        left=_room_for_labels_in(axes) / width_in,
        right=1 - 0.2 / width_in,
        bottom=0.45 / height_in,
        top=1 - (0.12 + _ROW_IN * rows) / height_in,
    )
    return figure


def _room_for_labels_in(axes: Axes) -> float:
    ticks = list(axes.yaxis.get_majorticklocs())
    letters = max(map(len, axes.yaxis.get_major_formatter().format_ticks(ticks)), default=0)
    return 0.1 + 0.25 * bool(axes.get_ylabel()) + 0.075 * max(letters, 4)


def _legend(figure: Figure, legend: Legend) -> int:
    """Put the legend above the axes in as few rows as fit, and return the number of rows."""
    labels = [printable(label, 64) for label, _ in legend]
    widths_in = [_ENTRY_IN + _LETTER_IN * len(label) for label in labels]
    for rows in range(1, len(legend) + 1):
        columns = [widths_in[start : start + rows] for start in range(0, len(legend), rows)]
        if sum(map(max, columns)) < figure.get_figwidth() - 0.2:
            break
    figure.legend(
        [artist for _, artist in legend],
        labels,
        loc="outside upper right",
        ncols=len(columns),
        frameon=False,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.6,
        handletextpad=0.5,
    )
    return math.ceil(len(legend) / len(columns))
