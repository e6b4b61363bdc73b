"""A run's HTML report, Perfetto trace and figures. See docs/reports.md.

records -> history -> charts -> page

The lazy imports load matplotlib, which takes half a second.
"""

from collections.abc import Mapping
from pathlib import Path

lazy from matplotlib.figure import Figure

from splitbed.report.history import History
from splitbed.report.perfetto import perfetto_trace
from splitbed.report.reading import read_history
from splitcore.runtime.atomic_write import replace
lazy from splitbed.report.charts import charts_of
lazy from splitbed.report.drawing import Figures
lazy from splitbed.report.page import report

REPORT, TRACE = "report.html", "trace.json"


def write_pages(folder: Path) -> None:
    """Write a run folder's report.html and trace.json from its records."""
    write_history(read_history(folder), folder)


def write_history(history: History, folder: Path) -> None:
    replace(folder / TRACE, perfetto_trace(history))
    replace(folder / REPORT, report(history).encode())


def figures(folder: Path) -> Mapping[str, Figure]:
    """The report's charts by name, laid out for print. Each is drawn when it is first asked for."""
    return Figures(charts_of(read_history(folder)))
