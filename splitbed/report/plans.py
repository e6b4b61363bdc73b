"""Charts of the plan over time: a cell for each device in each round."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from splitbed.display import formatting, palette
from splitbed.display.plotting import whole_numbers
from splitbed.report.drawing import Key, swatch
from splitbed.report.history import History, Place, number_of
from splitbed.report.series import label_x, stack
from splitbed.report.topology import edge_colour

FOLLOWED_DEVICES = 40
_CELLS = 1000
"""At most this many each way. Beyond that, rounds and devices are sampled evenly."""
_LEFT_OUT = {"idle": palette.PALE, "late": palette.GREY, "lost": palette.BLACK}
_OTHER = "other", "#B8A58C"


def cuts(history: History, axes: Axes) -> Key:
    places, used = _sample(history), Counter[tuple[int, ...]]()
    for place, count in Counter(*row for row in places).items():
        if place.status == "ok":
            used[place.cuts] += count
    usual = sorted(each for each, _ in used.most_common(len(palette.KINDS)))
    looks = {
        each: (formatting.cuts(each), palette.KINDS[index]) for index, each in enumerate(usual)
    }
    left_out = _paint(history, axes, lambda place: looks.get(place.cuts, _OTHER)[1])
    shown = [*looks.values(), *([_OTHER] if len(used) > len(looks) else [])]
    return [*(swatch(*look) for look in shown), *left_out]


def association(history: History, axes: Axes) -> Key:
    left_out = _paint(history, axes, lambda place: edge_colour(number_of(place.edge or "")))
    return [*(swatch(*look) for look in _edge_looks(history)), *left_out]


def edge_loads(history: History, axes: Axes) -> Key:
    """Association for a fleet in which no one device could be followed."""
    looks, rounds = _edge_looks(history), [Counter(each.places) for each in history.rounds]
    looks += _LEFT_OUT.items()
    colours = [colour for _, colour in looks]
    layer_of = {
        place: colours.index(
            _LEFT_OUT.get(place.status) or edge_colour(number_of(place.edge or ""))
        )
        for place in set[Place]().union(*rounds)
    }
    counts = np.zeros((len(looks), len(rounds)))
    for index, places in enumerate(rounds):
        for place, count in places.items():
            counts[layer_of[place], index] += count
    key = stack(history, [(*look, row) for look, row in zip(looks, counts, strict=True)], axes)
    axes.set(ylabel="devices", ylim=(0, counts.sum(0).max()))
    return key


def _edge_looks(history: History) -> list[tuple[str, str]]:
    """A label for each colour. Many edges share them in turn."""
    count, colours = len(history.rounds[-1].edge_speeds), len(palette.KINDS)
    return [
        (f"edge-{edge}" + f", {edge + colours}, ..." * (edge + colours < count), edge_colour(edge))
        for edge in range(min(count, colours))
    ]


def _sample(history: History) -> list[list[Place]]:
    rounds = history.rounds[:: math.ceil(len(history.rounds) / _CELLS)]
    every = math.ceil(len(history.rounds[-1].places) / _CELLS)
    return [list(each.places[::every]) for each in rounds]


def _paint(history: History, axes: Axes, colour_of: Callable[[Place], str]) -> Key:
    rows = _sample(history)
    found = {*row for row in rows}
    codes: Mapping[Place, int] = {place: code for code, place in enumerate(found, 1)}
    colours = ["white", *(_LEFT_OUT.get(place.status) or colour_of(place) for place in codes)]
    cells = np.zeros((len(rows), max(map(len, rows))), int)
    for cell, row in zip(cells, rows, strict=True):
        cell[: len(row)] = list(map(codes.__getitem__, row))
    first, last = history.rounds[0].scalars["round"], history.rounds[-1].scalars["round"]
    devices = len(history.rounds[-1].places)
    axes.imshow(
        (255 * to_rgba_array(colours)).astype(np.uint8)[cells.T],
        aspect="auto",
        interpolation="none",
        extent=(first - 0.5, last + 0.5, devices - 0.5, -0.5),
    )
    if devices <= FOLLOWED_DEVICES:
        axes.hlines(np.arange(1, devices) - 0.5, first - 0.5, last + 0.5, "white", linewidth=0.8)
    label_x(axes, "round")
    axes.set_ylabel("device")
    axes.yaxis.set_major_locator(whole_numbers(6))
    axes.grid(False)
    statuses = {place.status for place in found}
    return [swatch(status, colour) for status, colour in _LEFT_OUT.items() if status in statuses]
