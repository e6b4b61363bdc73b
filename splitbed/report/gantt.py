"""One round as a Gantt chart: a row for each device, grouped by edge, with the straggler marked."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path

from splitbed.display import palette
from splitbed.display.formatting import SPENT
from splitbed.report.drawing import Legend, swatch
from splitbed.report.history import number_of, slowest_devices
from splitbed.results.reader import Record

MAX_ROWS = 250
_NAMED_ROWS = 25
_PARTS = {"device": "compute_s", "up": "up_s", "edge": "edge_s", "down": "down_s"}

Box = tuple[float, float, float, float]
"""A step's rectangle: start and end in seconds, then top and bottom in rows."""


def rows_of(record: Record) -> list[Record]:
    slowest = slowest_devices(record, MAX_ROWS)
    named = len(slowest) <= _NAMED_ROWS
    return sorted(
        slowest,
        key=lambda d: (number_of(d["edge"]), number_of(d["id"]) if named else d["latency_s"]),
    )


def height_in(record: Record) -> float:
    return min(1.1 + 0.26 * len(rows_of(record)), 4.6)


def gantt(record: Record, axes: Axes) -> Legend:
    rows, latency_s = rows_of(record), record["latency_s"]
    unit, per_s = ("ms", 1e3) if latency_s < 1 else ("s", 1.0)
    boxes = _boxes(rows)
    if exchange_s := record["spent"]["exchange_s"]:
        boxes["exchange_s"] = [(latency_s - exchange_s, latency_s, -0.5, len(rows) - 0.5)]
    legend = []
    for part in (part for part in SPENT if part in boxes):
        corners = np.array(boxes[part])[:, [[0, 2], [1, 2], [1, 3], [0, 3]]] * (per_s, 1)
        # One path for all the boxes of a colour: a patch for each would cost a millisecond.
        path, colour = Path.make_compound_path_from_polys(corners), palette.SPENT_COLOURS[part]
        axes.add_collection(PathCollection([path], facecolors=colour, linewidths=0), autolim=False)
        legend.append(swatch(SPENT[part], colour))
    for status, marker in ("late", "|"), ("lost", "x"):
        if ends := [
            (per_s * d["latency_s"], y) for y, d in enumerate(rows) if d["status"] == status
        ]:
            size = 7 if len(rows) <= _NAMED_ROWS else 4
            marks = axes.plot(*zip(*ends, strict=True), marker, c=palette.ORANGE, ms=size, mew=1.5)
            legend.append((status, marks[0]))
    _mark_straggler(axes, rows, record["straggler"], per_s)
    _label_rows(axes, rows)
    axes.set(
        xlabel=f"time since round {record['round']} began ({unit})",
        xlim=(0, 1.18 * per_s * latency_s or 1),
        ylim=(len(rows) - 0.5 + len(rows) / 60, -0.5 - len(rows) / 60),
    )
    axes.locator_params("x", nbins=8)
    axes.grid(False, axis="y")
    return legend


def _boxes(rows: Sequence[Record]) -> dict[str, list[Box]]:
    """Return the boxes by `spent` key. With micro-batches, each resource gets a lane in its row."""
    lanes = any(step.get("micro_batch") for device in rows for step in device["steps"])
    height = 0.72 if len(rows) <= 60 else 1.0
    boxes = defaultdict(list)
    for row, device in enumerate(rows):
        for step in device["steps"]:
            top, thick = row - height / 2, height / len(_PARTS) if lanes else height
            top += thick * list(_PARTS).index(step["resource"]) if lanes else 0
            span = step["start_s"], step["start_s"] + step["duration_s"]
            boxes[_PARTS[step["resource"]]].append((*span, top, top + thick))
    return dict(boxes)


def _mark_straggler(axes: Axes, rows: Sequence[Record], straggler: str, per_s: float) -> None:
    for row, device in enumerate(rows):
        if device["id"] == straggler:
            axes.annotate(
                f"straggler: {straggler}",
                (per_s * device["latency_s"], row),
                (0.868, row),
                textcoords=("axes fraction", "data"),
                arrowprops={"arrowstyle": "-|>", "color": palette.ORANGE, "relpos": (0, 0.5)},
                color=palette.ORANGE,
                va="center",
            )


def _label_rows(axes: Axes, rows: Sequence[Record]) -> None:
    sizes = {e: len(list(same)) for e, same in itertools.groupby(d["edge"] for d in rows)}
    ends = np.cumsum(list(sizes.values())) - 0.5
    if len(sizes) <= _NAMED_ROWS:
        across = axes.get_yaxis_transform()
        axes.hlines(ends[:-1], 0, 0.85, palette.GREY, linewidth=0.5, transform=across)
    if len(rows) <= _NAMED_ROWS:
        axes.set_yticks(range(len(rows)), [f"{d['id']} on {d['edge']}" for d in rows])
        return
    ticks: dict[float, str] = {}
    for (edge, size), end in zip(sizes.items(), ends, strict=True):
        if not ticks or end - size / 2 - max(ticks) > len(rows) / 25:
            ticks[end - size / 2] = f"{size} on {edge}"
    axes.set_yticks(list(ticks), list(ticks.values()))
