"""Builds a run's history from its records as they arrive, so that no record is parsed twice."""

import threading
from contextlib import suppress
from typing import NamedTuple

from splitbed.launch.callbacks import Callback
from splitbed.report import write_history
from splitbed.report.history import History, Recorder
from splitbed.results.reader import Record
from splitbed.results.writer import RunFolder
lazy from splitbed.report.page import warm


class Snapshot(NamedTuple):
    """What the dashboard shows at one moment."""

    run: str
    """An id that differs from one run to the next."""
    history: History | None
    notice: str
    """What the testbed is waiting for, if anything."""


class LiveHistory(Callback):
    """The callback that feeds the dashboard and the report. Its errors never end the run."""

    def __init__(self, *, will_write: bool) -> None:
        self._notice = ""
        self._run: tuple[RunFolder, Recorder] | None = None
        self._problem: Exception | None = None
        self._warming = threading.Thread(target=_warm, daemon=True)
        self._wants_warming = will_write

    def notice(self, text: str) -> None:
        self._notice = text

    def started(self, folder: RunFolder) -> None:
        self._run = folder, Recorder(folder.path.resolve().name, folder.scenario)
        self._notice = ""
        # On the realtime clock, the warm-up's second of CPU time would disturb the measurements.
        self._wants_warming &= folder.scenario["clock"] != "realtime"

    def round(self, record: Record) -> None:
        assert self._run
        try:
            self._run[1].add(record)
        except Exception as error:
            self._problem = error
        if self._wants_warming:
            self._wants_warming = False
            self._warming.start()

    def snapshot(self) -> Snapshot:
        if self._run is None:
            return Snapshot("", None, self._notice)
        folder, recorder = self._run
        return Snapshot(str(folder.path), recorder.history(folder.summary), self._notice)

    def write_pages(self) -> None:
        assert self._run
        if self._problem:
            raise self._problem
        folder, recorder = self._run
        write_history(recorder.history(folder.summary), folder.path)


def _warm() -> None:
    with suppress(Exception):  # the error recurs, and is reported, when the report is written
        warm()
