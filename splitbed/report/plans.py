"""Charts of the plan over time: a cell for each device in each round."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from splitbed.display import formatting, palette
from splitbed.display.plotting import whole_numbers
from splitbed.report.drawing import Legend, swatch
from splitbed.report.history import DeviceState, History, number_of
from splitbed.report.series import label_x, stack
from splitbed.report.topology import edge_colour

MAX_DEVICE_ROWS = 40
_CELLS = 1000
"""The most cells along each axis. Beyond that, rounds and devices are sampled evenly."""
_LEFT_OUT = {"idle": palette.PALE, "late": palette.GREY, "lost": palette.BLACK}
_OTHER = "other", "#B8A58C"


def cuts(history: History, axes: Axes) -> Legend:
    states, used = _sample(history), Counter[tuple[int, ...]]()
    for state, count in Counter(*row for row in states).items():
        if state.status == "ok":
            used[state.cuts] += count
    usual = sorted(pair for pair, _ in used.most_common(len(palette.KINDS)))
    styles = {
        pair: (formatting.cuts(pair), palette.KINDS[index]) for index, pair in enumerate(usual)
    }
    left_out = _paint(history, axes, lambda state: styles.get(state.cuts, _OTHER)[1])
    shown = [*styles.values(), *([_OTHER] if len(used) > len(styles) else [])]
    return [*(swatch(*style) for style in shown), *left_out]


def association(history: History, axes: Axes) -> Legend:
    left_out = _paint(history, axes, lambda state: edge_colour(number_of(state.edge or "")))
    return [*(swatch(*style) for style in _edge_styles(history)), *left_out]


def edge_loads(history: History, axes: Axes) -> Legend:
    """Draw each edge's device count, for runs with too many devices to give each a row."""
    styles, rounds = _edge_styles(history), [Counter(digest.states) for digest in history.rounds]
    styles += _LEFT_OUT.items()
    colours = [colour for _, colour in styles]
    layer_of = {
        state: colours.index(
            _LEFT_OUT.get(state.status) or edge_colour(number_of(state.edge or ""))
        )
        for state in set[DeviceState]().union(*rounds)
    }
    counts = np.zeros((len(styles), len(rounds)))
    for index, states in enumerate(rounds):
        for state, count in states.items():
            counts[layer_of[state], index] += count
    legend = stack(
        history, [(*style, row) for style, row in zip(styles, counts, strict=True)], axes
    )
    axes.set(ylabel="devices", ylim=(0, counts.sum(0).max()))
    return legend


def _edge_styles(history: History) -> list[tuple[str, str]]:
    """Return (label, colour) pairs. With more edges than colours, the colours repeat."""
    count, colours = len(history.rounds[-1].edge_speeds), len(palette.KINDS)
    return [
        (f"edge-{edge}" + f", {edge + colours}, ..." * (edge + colours < count), edge_colour(edge))
        for edge in range(min(count, colours))
    ]


def _sample(history: History) -> list[list[DeviceState]]:
    rounds = history.rounds[:: math.ceil(len(history.rounds) / _CELLS)]
    every = math.ceil(len(history.rounds[-1].states) / _CELLS)
    return [list(digest.states[::every]) for digest in rounds]


def _paint(history: History, axes: Axes, colour_of: Callable[[DeviceState], str]) -> Legend:
    """Colour a cell per device and round. Return legend entries for idle, late and lost devices."""
    rows = _sample(history)
    found = {*row for row in rows}
    codes: Mapping[DeviceState, int] = {state: code for code, state in enumerate(found, 1)}
    colours = ["white", *(_LEFT_OUT.get(state.status) or colour_of(state) for state in codes)]
    cells = np.zeros((len(rows), max(map(len, rows))), int)
    for cell, row in zip(cells, rows, strict=True):
        cell[: len(row)] = list(map(codes.__getitem__, row))
    first, last = history.rounds[0].scalars["round"], history.rounds[-1].scalars["round"]
    devices = len(history.rounds[-1].states)
    axes.imshow(
        (255 * to_rgba_array(colours)).astype(np.uint8)[cells.T],
        aspect="auto",
        interpolation="none",
        extent=(first - 0.5, last + 0.5, devices - 0.5, -0.5),
    )
    if devices <= MAX_DEVICE_ROWS:
        axes.hlines(np.arange(1, devices) - 0.5, first - 0.5, last + 0.5, "white", linewidth=0.8)
    label_x(axes, "round")
    axes.set_ylabel("device")
    axes.yaxis.set_major_locator(whole_numbers(6))
    axes.grid(False)
    statuses = {state.status for state in found}
    return [swatch(status, colour) for status, colour in _LEFT_OUT.items() if status in statuses]
