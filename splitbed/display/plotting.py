"""The matplotlib style that all figures share, and saving a figure for print."""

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
_RC_LOCK = threading.RLock()


def line_style(series: int, points: int) -> dict[str, Any]:
    """Return `plot` arguments for series number `series`, distinguishable in greyscale too."""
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
    """Apply matplotlib rcParams under a lock, because they are global to the process."""
    with _RC_LOCK, matplotlib.rc_context(changes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save(figure: Figure, path: Path) -> None:
    """Save with TrueType fonts. Publishers refuse the Type 3 fonts that PDFs get by default."""
    with settings({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=160)
