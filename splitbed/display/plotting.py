"""The look that every figure shares, in reports and in reproductions, and saving one for print."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from splitbed.display.palette import COLOURS

_DASHES = "-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))
_FEW_POINTS = 12
_ONE_AT_A_TIME = threading.RLock()


def line_style(series: int, points: int) -> dict[str, Any]:
    """A colour and a dash for each series, to be told apart in grey and by every eye."""
    cycle, colour = divmod(series, len(COLOURS))
    return {
        "color": COLOURS[colour],
        "linestyle": _DASHES[(colour + cycle) % len(_DASHES)],
        "marker": "osD^v<"[colour] if points <= _FEW_POINTS else None,
        "linewidth": 1.5,
        "markersize": 4,
    }


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.25)


def whole_numbers(most: int | Literal["auto"] = "auto") -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


@contextmanager
def settings(changes: dict[Any, Any]) -> Iterator[None]:
    """matplotlib's settings belong to the whole process, so threads take turns under them."""
    with _ONE_AT_A_TIME, matplotlib.rc_context(changes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save(figure: Figure, path: Path) -> None:
    """Publishers refuse the Type 3 fonts that a PDF would otherwise have."""
    with settings({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=160)
