"""What to send a page next, within a fixed share of the host's processors.

A page says what it has, by stamps, and which charts are in view. All pages share one set of
drawings, so many cost little more than one.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from splitbed.report import page
from splitbed.report.charts import charts_of
from splitbed.report.drawing import Chart
from splitbed.report.live import Snapshot
from splitcore.runtime import host

PAUSE_S = 1.0 if host.cores() > 4 else 3.0
"""Between updates. The browser is often on the same host, and each costs it some 30 ms."""
_PARTS_SHARE, _CHARTS_SHARE = 0.003, 0.007
_MAX_CORES = 16
"""The dashboard shares an interpreter with the run's writer, however large the host."""


class CpuBudget:
    """Work that is followed by enough rest to keep it to a share of the processors."""

    def __init__(self, share: float) -> None:
        self._cores = share * min(host.cores(), _MAX_CORES)
        self._ready_at = 0.0

    @property
    def is_available(self) -> bool:
        return time.monotonic() >= self._ready_at

    @contextmanager
    def charge(self) -> Iterator[None]:
        began, began_cpu = time.monotonic(), time.thread_time()
        yield
        self._ready_at = began + (time.thread_time() - began_cpu) / self._cores


class _RenderedChart(NamedTuple):
    stamp: int
    round: int
    html: str


class Board:
    def __init__(self, source: Callable[[], Snapshot], closing: threading.Event) -> None:
        self._source, self._closing, self._lock = source, closing, threading.Lock()
        self._parts_budget, self._charts_budget = CpuBudget(_PARTS_SHARE), CpuBudget(_CHARTS_SHARE)
        self._snapshot = Snapshot("", None, "")
        self._stamps = itertools.count(time.time_ns() // 1000)  # unlike an earlier server's
        self._stamp = next(self._stamps)
        self._parts: Mapping[str, str] = {}
        self._charts: Mapping[str, Chart] = {}
        self._drawn: dict[str, _RenderedChart] = {}

    def update(self, stamp: str | None, in_view: Mapping[str, str]) -> dict[str, Any]:
        """A page that has something of all that it shows is first kept waiting a moment."""
        if stamp and all(has for name, has in in_view.items() if name in self._charts):
            self._closing.wait(PAUSE_S)
        with self._lock:
            closing = self._closing.is_set()
            self._refresh()
            if closing:  # the page's last chance at those that are out of view
                in_view = dict.fromkeys(self._charts, "")
            names = [name for name in in_view if name in self._charts]
            self._draw(names)
            drawn, history = {name: self._drawn[name] for name in names}, self._snapshot.history
            return {
                "run": self._snapshot.run,
                "title": history and history.name,
                "notice": self._snapshot.notice,
                "closing": closing,
                "stamp": self._stamp,
                "parts": {} if stamp == str(self._stamp) else self._parts,
                "layout": [[name, chart.wide] for name, chart in self._charts.items()],
                "charts": {n: each for n, each in drawn.items() if str(each.stamp) != in_view[n]},
            }

    def _refresh(self) -> None:
        """A run's start and its end are shown at once, and the rest as the allowance lets."""
        before, now = self._snapshot, self._source()
        self._snapshot = before._replace(notice=now.notice)
        if now.history is before.history:
            return
        if now.run != before.run:
            self._drawn = {}
        if now.run != before.run or _has_ended(now) or not self._charts:
            self._render_parts(now)
        elif self._parts_budget.is_available:
            with self._parts_budget.charge():
                self._render_parts(now)

    def _render_parts(self, snapshot: Snapshot) -> None:
        self._snapshot, self._stamp = snapshot, next(self._stamps)
        self._parts = page.parts(snapshot.history, "running") if snapshot.history else {}
        self._charts = charts_of(snapshot.history) if snapshot.history else {}

    def _draw(self, names: list[str]) -> None:
        """At once whatever has never been drawn. Otherwise the stalest, if the allowance lets."""
        stale = [n for n in names if n not in self._drawn or self._drawn[n].stamp != self._stamp]
        urgent = [name for name in stale if _has_ended(self._snapshot) or name not in self._drawn]
        for name in urgent:
            self._draw_one(name)
        if stale and not urgent and self._charts_budget.is_available:
            with self._charts_budget.charge():
                self._draw_one(min(stale, key=lambda name: self._drawn[name].stamp))

    def _draw_one(self, name: str) -> None:
        history = self._snapshot.history
        assert history
        html = page.card_of(history, name, self._charts[name])
        self._drawn[name] = _RenderedChart(self._stamp, history.whole[-1]["round"], html)


def _has_ended(snapshot: Snapshot) -> bool:
    return bool(snapshot.history and snapshot.history.summary.get("status"))
