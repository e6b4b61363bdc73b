"""Reads a table of times and throughput into segments of constant rate.

A ValueError says what is wrong, and on which line.
"""

import itertools
import math
import re
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from splitcore.config.units import RATE, SIZE
from splitcore.config.world import TIME_UNITS, TraceFile
from splitcore.data import csv_table

_MISSING = "", "-", "na", "n/a", "#n/a", "nan", "null"
_COMMENTS = "start a line with '# ' to have it skipped"
_UNIT_WORDS = {
    "ms": r"(time|timestamp|epoch|elapsed)?(ms|msecs?|milli(s|secs?|seconds?)?)",
    "us": r"us|[µμ]s|usecs?|micro(s|secs?|seconds?)?",
    "ns": r"ns|nsecs?|nano(s|secs?|seconds?)?",
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
}
_UNIX_TIMES = {"s": 1e9, "ms": 1e12, "us": 1e15, "ns": 1e18}
"""The Unix time of September 2001 in each unit, by which a column's unit is recognised."""
_RUN_COLUMN = re.compile(r"(run|session|trip|trial|trace|experiment)[ _]?(id|no|num|number)?")

Segments = tuple[list[float], list[float]]
"""Each segment's length in seconds, and its rate in bit/s."""


class _Reading(NamedTuple):
    time: float
    """In the time column's own unit."""
    line: int
    value: float | None
    interval_s: float | None


class _Table:
    def __init__(self, text: str, setting: TraceFile) -> None:
        self._setting, self._delimiter = setting, csv_table.delimiter_of(text)
        wanted = setting.time, setting.rate, setting.interval
        names = [each for each in wanted if isinstance(each, str)]
        rows = csv_table.read_rows(text)
        rows = csv_table.from_header(rows, names) if names else rows
        self._first, self.width = rows[0], len(rows[0].cells)
        self.time, self.rate = self.column(setting.time), self.column(setting.rate)
        has_header = bool(names) or rows[0].cells[self.rate][:1].isalpha()
        self.names = rows[0].cells if has_header else [""] * self.width
        # Files that were joined repeat their header.
        self.rows = [row for row in rows if row.cells != self.names]
        if ragged := next((row for row in self.rows if len(row.cells) != self.width), None):
            raise ValueError(
                f"line {ragged.line} has {len(ragged.cells)} columns, not {self.width}"
            )

        if not has_header and self._delimiter in ", " and self.rate + 1 < self.width:
            self._check_rates_are_whole()

    def _check_rates_are_whole(self) -> None:
        """With no header, the delimiter between thousands looks like another column."""
        pairs = {row.line: " ".join(row.cells[self.rate : self.rate + 2]) for row in self.rows}
        if all(re.fullmatch(r"[1-9]\d{0,2} \d{3}(\.\d+)?", pair) for pair in pairs.values()) and (
            line := next((line for line, pair in pairs.items() if " 0" in pair), None)
        ):
            raise ValueError(
                f"line {line}: its rate seems to be split at the thousands; write numbers as in "
                "1400.25, or add a header if those are two columns"
            )

    def column(self, wanted: int | str) -> int:
        if isinstance(wanted, str):
            return csv_table.column(self._first, wanted)
        if wanted > self.width:
            raise ValueError(f"line {self._first.line} has no column {wanted}; {_COMMENTS}")
        return wanted - 1

    def numbers(self, index: int, what: str) -> list[float | None]:
        """The values of a column, with None where one is missing. `what` names them in errors."""
        mark = self._setting.decimal or csv_table.decimal_mark(self.rows, index, self._delimiter)
        values = [csv_table.number(row.cells[index], mark) for row in self.rows]
        for (line, cells), value in zip(self.rows, values, strict=True):
            if (value is None or value >= 1e30) and (text := cells[index]).lower() not in _MISSING:
                if re.search(r"\d[-:/_]\d", text) and index == self.time:
                    what = "a time; for dates, set time_format, as in '%Y-%m-%d %H:%M:%S'"
                elif re.fullmatch(r"\d[\d.,\s]*[.,\s][\d.,\s]+", text):
                    what = "clear; use one decimal mark throughout, and set decimal to name it"
                raise ValueError(f"line {line}: {text!r:.40} is not {what}")
        return values

    def times(self) -> list[float]:
        if layout := self._setting.time_format:
            return [_timestamp(row.cells[self.time], layout, row.line) for row in self.rows]
        times = self.numbers(self.time, f"a time; {_COMMENTS}")
        if None in times:
            raise ValueError(f"line {self.rows[times.index(None)].line} has no time; {_COMMENTS}")
        return [time for time in times if time is not None]

    def named_unit(self, index: int) -> str | None:
        """The unit of time in a column's name, as in time_ms, timeMs or `Time (ms)`."""
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.names[index]).lower()
        words = re.findall(r"[^\W\d_]+", name)
        found = (u for u, said in _UNIT_WORDS.items() if any(re.fullmatch(said, w) for w in words))
        return next(found, None)

    def run_starts(self) -> set[int]:
        """The lines at which a column such as `run` changes its value."""
        starts = {
            row.line
            for index, name in enumerate(self.names)
            if _RUN_COLUMN.fullmatch(name.lower())
            for before, row in itertools.pairwise(self.rows)
            if before.cells[index] != row.cells[index]
        }
        return starts if 2 * len(starts) < len(self.rows) else set()


def read_table(text: str, setting: TraceFile) -> Segments:
    table = _Table(text, setting)
    times, values = table.times(), table.numbers(table.rate, "a rate")
    if len(set(times)) < 2:
        raise ValueError("it needs rates at two times or more")
    unit = setting.unit or ""
    interval = table.column(setting.interval) if setting.interval else None
    if interval is None and RATE.units.get(unit) == 8:
        interval = _column_that_bytes_grow_with(table, times, values)
        unit = unit if interval is None else "B"

    tick_s = 1.0 if setting.time_format else TIME_UNITS[_time_unit(table, times, setting)]
    intervals_s: list[float | None] = [None] * len(times)
    if interval is not None:
        scale = TIME_UNITS.get(table.named_unit(interval) or setting.time_unit or "", tick_s)
        intervals_s = [each and each * scale for each in table.numbers(interval, "a duration")]
    lines = [row.line for row in table.rows]
    readings = list(map(_Reading, times, lines, values, intervals_s, strict=True))
    runs = [
        [each for each in run if each.value is not None]
        for run in _runs(readings, table.run_starts())
    ]
    counts = unit in SIZE.units
    if interval is None:
        segments = _between_rows(runs, tick_s, counts=counts)
    else:
        segments = [
            (length_s, (value or 0) / length_s if counts else value or 0)
            for run in runs
            for _, _, value, length_s in run
            if length_s
        ]
    bits = float(8 * SIZE.units[unit] if counts else RATE.units[unit])
    return [length_s for length_s, _ in segments], [bits * rate for _, rate in segments]


def _between_rows(
    runs: Sequence[list[_Reading]], tick_s: float, *, counts: bool
) -> list[tuple[float, float]]:
    """(seconds, rate) pairs. A rate holds until the next row, and a byte count covers the time
    since the previous row.
    """
    grouped = [
        {
            time: [each.value or 0 for each in same]
            for time, same in itertools.groupby(run, lambda each: each.time)
        }
        for run in runs
        if run
    ]
    steps = [[(end - start) * tick_s for start, end in itertools.pairwise(run)] for run in grouped]
    if not any(steps):
        raise ValueError("it needs rates at two times or more")
    usual_s = statistics.median(itertools.chain(*steps))
    segments: list[tuple[float, float]] = []
    for run, own in zip(grouped, steps, strict=True):
        if counts:
            pairs = zip([usual_s, *own], run.values(), strict=True)
            segments += ((length_s, sum(amounts) / length_s) for length_s, amounts in pairs)
        else:
            segments += zip([*own, usual_s], map(statistics.fmean, run.values()), strict=True)
    return segments


def _runs(readings: list[_Reading], starts: set[int]) -> list[list[_Reading]]:
    """Split the rows into recordings, each in order of time.

    A recording starts where the time returns to near its beginning and counts on from there. After
    any other step back, the row is sorted by its time.
    """
    times = [each.time for each in readings]
    steps = [end - start for start, end in itertools.pairwise(times) if end != start]
    backward = sum(step < 0 for step in steps) / len(steps)
    if not starts and backward > (0.25 if len(set(times)) == len(times) else 0.5):
        return [sorted(readings)]  # newest first, or in no order
    usual = statistics.median(map(abs, steps))
    runs: list[list[_Reading]] = [[]]
    first = latest = times[0]
    for each, following in zip(readings, [*times[1:], math.inf], strict=True):
        run, stray = runs[-1], following > latest
        restarts = each.time < (first + latest) / 2 and each.time < latest and not stray
        if restarts and len(run) > 1 and run[-2].time < each.time and each.line not in starts:
            raise ValueError(f"line {run[-1].line} is far later than the lines on both sides of it")
        if restarts or each.line in starts:
            runs.append([])
            first = latest = each.time
        # A lone row from long before the recording, as after a clock reset, keeps its place.
        runs[-1].append(each._replace(time=latest) if each.time < first - 10 * usual else each)
        latest = max(latest, each.time)
    return [sorted(run, key=lambda each: each.time) for run in runs]


def _time_unit(table: _Table, times: Sequence[float], setting: TraceFile) -> str:
    if stated := setting.time_unit or table.named_unit(table.time):
        return stated
    middle = statistics.median(times)
    step = statistics.median_low(abs(b - a) for a, b in itertools.pairwise(times) if a != b)
    for unit, start in _UNIX_TIMES.items():
        if start <= middle < 3 * start:
            return unit
    if step >= 100:
        raise ValueError(
            f"its rows are {step:,g} apart, and nothing says in what unit; set time_unit to ms or s"
        )
    return "s"


def _column_that_bytes_grow_with(
    table: _Table, times: Sequence[float], values: Sequence[float | None]
) -> int | None:
    """The column of time since the previous row, if the values are proportional to it, or None.

    Such values are byte counts, since a rate does not grow with the time it is measured over.
    """
    steps = [end - start for start, end in itertools.pairwise(times)]
    for index in sorted(set(range(table.width)) - {table.time, table.rate}):
        stated = (csv_table.number(row.cells[index], "point") for row in table.rows[1:])
        if all(
            s and math.isclose(s, step, rel_tol=0.01) for s, step in zip(stated, steps, strict=True)
        ):
            pairs = [(value, step) for value, step in zip(values[1:], steps, strict=True) if value]
            if len(pairs) > 2:
                as_rates = statistics.pstdev(math.log(value) for value, _ in pairs)
                as_counts = statistics.pstdev(math.log(value / step) for value, step in pairs)
                return index if as_counts < as_rates / 2 else None
    return None


def _timestamp(text: str, layout: str, line: int) -> float:
    try:
        moment = datetime.strptime(text, layout)
    except ValueError as problem:
        raise ValueError(f"line {line}: {problem}; check time_format") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
