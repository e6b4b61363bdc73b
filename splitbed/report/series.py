"""Charts of per-round values, such as loss, accuracy and time."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter

from splitbed.display import formatting, palette
from splitbed.display.formatting import SPENT
from splitbed.display.plotting import whole_numbers
from splitbed.report.drawing import Legend, swatch
from splitbed.report.history import History
from splitcore.arrays import Floats

_POINTS = 250
_MARKS = {
    "lost": ("lost or left", "x", palette.ORANGE),
    "leave": ("lost or left", "x", palette.ORANGE),
    "join": ("joined or returned", "^", palette.GREEN),
    "return": ("joined or returned", "^", palette.GREEN),
}
_FAULT = "fault", "v", palette.BLACK


def stride(history: History) -> int:
    """How many rounds a point averages. With more points than pixels, only extremes show."""
    return max(math.ceil(len(history.rounds) / _POINTS), 1)


def means(values: Floats, stride: int) -> Floats:
    """Average each group of `stride` consecutive values, ignoring NaN."""
    starts, known = np.arange(0, len(values), stride), np.isfinite(values)
    counts = np.add.reduceat(known.astype(float), starts)
    sums = np.add.reduceat(np.where(known, values, 0), starts)
    return sums / np.where(counts, counts, np.nan)


def points(history: History, x: str, y: Floats) -> tuple[Floats, Floats]:
    """Sparse values, such as accuracy, are shown as they are, and dense ones as means."""
    at, known = history.column(x), np.isfinite(y)
    if known.sum() <= _POINTS:
        return at[known], y[known]
    at, y = means(np.where(known, at, np.nan), stride(history)), means(y, stride(history))
    return at[np.isfinite(y)], y[np.isfinite(y)]


def label_x(axes: Axes, x: str) -> None:
    axes.set_xlabel({"round": "round", "time_s": "emulated time (s)"}[x])
    if x == "round":
        axes.xaxis.set_major_locator(whole_numbers(6))


def label_percent(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def mark_events(axes: Axes, history: History, x: str = "round") -> Legend:
    """Mark each round in which a fault occurred, or a node left or joined."""
    positions: defaultdict[tuple[str, str, str], set[float]] = defaultdict(set)
    for digest in history.rounds:
        for event in digest.events:
            positions[_MARKS.get(event.kind, _FAULT)].add(digest.scalars[x])
    legend, across = [], axes.get_xaxis_transform()
    for (label, marker, colour), found in positions.items():
        at, height = sorted(found), 0.95 if label == _FAULT[0] else 1
        if len(at) <= _POINTS / 5:
            axes.vlines(at, 0, 1, colour, linewidth=0.6, alpha=0.45, transform=across)
        heights = [height] * len(at)
        (signs,) = axes.plot(at, heights, marker, c=colour, ms=4.5, clip_on=False, transform=across)
        legend.append((label, signs))
    return legend


def _line(axes: Axes, history: History, y: Floats, colour: str, x: str = "round") -> Line2D:
    at, values = points(history, x, y)
    marker, width = ("o", 1.5) if len(at) <= 30 else (None, 1.2)
    return axes.plot(at, values, color=colour, marker=marker, markersize=3, linewidth=width)[0]


def accuracy(history: History, x: str, axes: Axes) -> Legend:
    overall, balanced = history.column("accuracy"), history.column("balanced_accuracy")
    legend = [("accuracy", _line(axes, history, overall, palette.BLUE, x))]
    if (abs(overall - balanced) > 0.02).any():
        legend.append(("balanced", _line(axes, history, balanced, palette.AMBER, x)))
    if (majority := history.summary.get("majority_accuracy")) is not None:
        legend.append(("majority class", axes.axhline(majority, color=palette.GREY, ls=":", lw=1)))
    label_x(axes, x)
    label_percent(axes, "test accuracy")
    axes.update_datalim([(at, 0) for at in history.column(x)[[0, -1]]])  # same x range as the loss
    axes.autoscale_view()
    axes.set_ylim(0, 1.02)
    return [*(legend if len(legend) > 1 else ()), *mark_events(axes, history, x)]


def loss(history: History, x: str, axes: Axes) -> Legend:
    _line(axes, history, history.column("loss"), palette.ORANGE, x)
    label_x(axes, x)
    axes.set_ylabel("training loss")
    axes.set_ylim(bottom=min(0, *axes.dataLim.intervaly))
    return mark_events(axes, history, x)


def stack(history: History, layers: Sequence[tuple[str, str, Floats]], axes: Axes) -> Legend:
    """Draw a stacked area chart of (label, colour, value per round) layers. Skips empty layers."""
    numbers, every = history.column("round"), stride(history)
    borders = np.append(numbers[::every], numbers[-1] + 1) - 0.5
    legend, below = [], np.zeros(len(borders))
    for label, colour, values in layers:
        if (heights := means(values, every)).max() > 1e-9:
            above = below + np.append(heights, heights[-1])
            axes.fill_between(borders, below, above, step="post", color=colour, linewidth=0)
            legend.append(swatch(label, colour))
            below = above
    label_x(axes, "round")
    axes.set_xlim(borders[0], borders[-1])
    return legend


def time_spent(history: History, axes: Axes) -> Legend:
    layers = [(SPENT[p], palette.SPENT_COLOURS[p], history.spent(p)) for p in SPENT]
    legend = [*stack(history, layers, axes)]
    if history.has("predicted_s"):
        line = _line(axes, history, history.column("predicted_s"), palette.BLACK)
        line.set_linewidth(0.7)
        legend.append(("predicted", line))
    axes.set(ylabel="seconds", ylim=(0, None))
    return [*legend, *mark_events(axes, history)]


def estimates(history: History, axes: Axes) -> Legend:
    speeds, numbers = history.device_speeds, history.column("round")
    true = np.nan_to_num(speeds[..., 0])
    ranked = np.argsort(true.sum(0) / np.maximum((true > 0).sum(0), 1))
    shown = dict.fromkeys(ranked[[0, len(ranked) // 2, -1]].tolist())
    size, unit = formatting.scale(true.max(), "FLOP/s")
    legend, every = [], stride(history)
    for device, colour in zip(shown, (palette.ORANGE, palette.GREEN, palette.BLUE), strict=False):
        actual, estimated = speeds[::every, device].T / size
        axes.plot(numbers[::every], actual, "o", color=colour, markersize=2.6, alpha=0.45, mew=0)
        (line,) = axes.plot(
            numbers[::every], estimated, color=colour, lw=1.1, drawstyle="steps-mid"
        )
        legend.append((f"device-{device}", line))
    label_x(axes, "round")
    axes.set(ylabel=f"speed ({unit})", ylim=(0, None))
    return legend


def estimate_errors(history: History, axes: Axes) -> Legend:
    def mean_error(speeds: Floats) -> Floats:
        errors = abs(speeds[..., 1] / np.where(speeds[..., 0], speeds[..., 0], np.nan) - 1)
        return means(errors.ravel(), errors.shape[1])

    found = [
        ("device speeds", mean_error(history.device_speeds), palette.BLUE),
        ("edge speeds", mean_error(history.edge_speeds), palette.GREEN),
        ("predicted times", history.column("prediction_error"), palette.ORANGE),
    ]
    legend = [(label, _line(axes, history, y, colour)) for label, y, colour in found]
    label_x(axes, "round")
    axes.set_ylabel("mean relative error")
    # symlog, because errors range from about 1,000% for a first guess down to 0.
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.7)
    axes.yaxis.set_major_formatter("{x:,.0%}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_ylim(0, max(1.0, 1.2 * axes.dataLim.ymax))
    return legend


def cumulative_regret(history: History) -> Floats:
    return np.nancumsum(history.column("regret"))


def regret(history: History, axes: Axes) -> Legend:
    _line(axes, history, cumulative_regret(history), palette.PINK)
    axes.axhline(0, color=palette.GREY, linewidth=0.6)
    label_x(axes, "round")
    axes.set_ylabel("cumulative regret (1/s)")
    return mark_events(axes, history)


def transfer_names(history: History) -> list[str]:
    return [
        name
        for name in formatting.TRANSFER_LABELS | dict(history.sent_bytes)
        if history.sent_bytes[name]
    ]


def bytes_per_transfer(history: History, axes: Axes) -> None:
    names = transfer_names(history)
    labels = [formatting.transfer_label(name) for name in names]
    sent = np.array([history.sent_bytes[name] for name in names]) / len(history.rounds)
    size, unit = formatting.scale(sent.max(), "B")
    by_direction = {"up": palette.AMBER, "down": palette.SKY}
    colours = [by_direction.get(label.split()[-1], palette.PINK) for label in labels]
    bars = axes.barh(labels, sent / size, 0.65, color=colours)
    axes.bar_label(bars, [formatting.quantity(amount, "B") for amount in sent], padding=3)
    axes.set(xlabel=f"mean over rounds, all devices ({unit})", xlim=(0, 1.18 * sent.max() / size))
    axes.invert_yaxis()
    axes.grid(False, axis="y")


def fidelity(history: History, axes: Axes) -> Legend:
    def median(values: Sequence[float]) -> float:
        return sorted(values)[len(values) // 2] if values else math.nan

    rounds = [entry.errors for entry in history.rounds]
    hosts = np.array([entry.host_flops_per_s for entry in rounds], float)
    latencies = history.column("latency_s")
    found = [
        ("device compute", np.array([median(entry.compute) for entry in rounds]), palette.BLUE),
        ("host speed", hosts / hosts[0] - 1, palette.GREY),
        ("link rates", np.array([median(entry.links) for entry in rounds]), palette.AMBER),
        ("lag", history.column("lag_s") / np.where(latencies, latencies, np.nan), palette.ORANGE),
    ]
    axes.axhline(0, color=palette.BLACK, linewidth=0.6)
    legend = [(name, _line(axes, history, y, c)) for name, y, c in found if np.isfinite(y).any()]
    label_x(axes, "round")
    label_percent(axes, "against what was stated")
    return legend
