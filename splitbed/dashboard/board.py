"""Decides what to send each browser next, within a fixed share of the host's CPU time.

Each rendering has a version number, its stamp. A browser sends the stamps that it holds and the
charts that are in view. All browsers share one set of renderings, so many cost little more than
one.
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
"""Seconds between updates. An update costs the browser, often on this host, about 30 ms."""
_PARTS_SHARE, _CHARTS_SHARE = 0.003, 0.007
_MAX_CORES = 16
"""Caps the budget, because the dashboard shares an interpreter with the run folder's writer."""


class CpuBudget:
    """Limits work to `share` of the host's cores, by requiring a pause after each piece of work."""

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
    """The latest rendered page sections ("parts") and charts, shared by all browsers."""

    def __init__(self, source: Callable[[], Snapshot], closing: threading.Event) -> None:
        self._source, self._closing, self._lock = source, closing, threading.Lock()
        self._parts_budget, self._charts_budget = CpuBudget(_PARTS_SHARE), CpuBudget(_CHARTS_SHARE)
        self._snapshot = Snapshot("", None, "")
        self._stamps = itertools.count(time.time_ns() // 1000)  # distinct across servers
        self._stamp = next(self._stamps)
        self._parts: Mapping[str, str] = {}
        self._charts: Mapping[str, Chart] = {}
        self._drawn: dict[str, _RenderedChart] = {}

    def update(self, stamp: str | None, in_view: Mapping[str, str]) -> dict[str, Any]:
        """Return what has changed for a browser. `in_view` maps chart names to the stamps it holds.

        If the browser already has some version of everything it shows, wait `PAUSE_S` first.
        """
        if stamp and all(has for name, has in in_view.items() if name in self._charts):
            self._closing.wait(PAUSE_S)
        with self._lock:
            closing = self._closing.is_set()
            self._refresh()
            if closing:  # the last update includes the charts that are out of view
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
                "charts": {
                    n: rendered
                    for n, rendered in drawn.items()
                    if str(rendered.stamp) != in_view[n]
                },
            }

    def _refresh(self) -> None:
        """Take a new snapshot. Render a run's start and end at once, and the rest within budget."""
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
        """Draw new charts, and all after the run ends. Otherwise draw the oldest, within budget."""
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
