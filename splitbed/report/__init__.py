"""A run as pictures: its report, its trace for Perfetto, and its figures. See docs/reports.md.

records -> history -> charts -> page

matplotlib takes half a second to import, so it is imported only when something is drawn.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from splitbed.report.history import History
from splitbed.report.reading import read_history
from splitbed.report.trace import trace
from splitcore.files import replace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT, TRACE = "report.html", "trace.json"


def write_pages(folder: Path) -> None:
    """Write a run folder's report.html and trace.json from its records."""
    write_history(read_history(folder), folder)


def write_history(history: History, folder: Path) -> None:
    replace(folder / TRACE, trace(history))
    from splitbed.report.page import report

    replace(folder / REPORT, report(history).encode())


def figures(folder: Path) -> Mapping[str, "Figure"]:
    """The report's charts by name, laid out for print. Each is drawn when it is first asked for."""
    from splitbed.report.charts import charts_of
    from splitbed.report.drawing import Figures

    return Figures(charts_of(read_history(folder)))
