"""Reading link traces: Mahimahi files, and tables of time and throughput."""

import itertools
import math
import re
import statistics
from collections import Counter
from datetime import UTC, datetime

from splitcore.courses import Trace
from splitcore.errors import SplitbedError
from splitcore.scenario import Scenario
from splitcore.surroundings import TraceFile
from splitcore.tables import Row, column, from_header, read_rows
from splitcore.units import DURATION, RATE
from splitcore.usercode import UserFiles

_PACKET_BITS = 1500 * 8
_MISSING = "", "-", "na", "n/a", "nan", "null"
_COMMENTS = "start a line with '# ' to have it skipped"

Spells = tuple[list[float], list[float]]
"""Lengths in seconds, and the rate that holds in each."""


def read_traces(scenario: Scenario, files: UserFiles) -> dict[TraceFile, Trace]:
    return {
        setting: read_trace(setting, files.path(setting.trace).read_bytes())
        for setting in scenario.trace_files()
    }


def read_trace(setting: TraceFile, content: bytes) -> Trace:
    try:
        text = content.decode("utf-8-sig")
        lengths_s, rates_bps = _table(read_rows(text), setting) if setting.unit else _mahimahi(text)
        if not any(rates_bps):
            raise ValueError("its rate is zero throughout")
    except UnicodeDecodeError:
        raise SplitbedError(f"{setting.trace} is not text in UTF-8") from None
    except ValueError as problem:
        raise SplitbedError(f"{setting.trace}: {problem}") from None
    return Trace(setting.model_dump_json(), lengths_s, rates_bps)


def _mahimahi(text: str) -> Spells:
    """Each line is a millisecond in which a packet may leave. The last is the trace's length."""
    stamps: list[int] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line[:2] == "# ":
            continue
        if not (line.strip().isdecimal() and len(line) < 16):
            raise ValueError(
                f"line {number}, {line!r:.40}, is no Mahimahi timestamp; for a table, name its "
                "columns and unit, as in {trace: FILE, time: 1, rate: 2, unit: Mbit/s}"
            )
        if stamps and int(line) < stamps[-1]:
            raise ValueError(f"line {number} is earlier than the one before it")
        stamps.append(int(line))
    if not stamps:
        raise ValueError("it is empty")
    if not stamps[-1]:
        raise ValueError("its last timestamp must be above zero")
    spells, now = [], 0
    for stamp, packets in sorted(Counter(stamp or stamps[-1] for stamp in stamps).items()):
        if stamp - 1 > now:
            spells.append(((stamp - 1 - now) / 1000, 0.0))
        spells.append((0.001, packets * _PACKET_BITS * 1000.0))
        now = stamp
    return [length for length, _ in spells], [rate for _, rate in spells]


def _table(rows: list[Row], setting: TraceFile) -> Spells:
    """A row's rate holds until the next row's time. Rows with one time share it evenly."""
    names = [wanted for wanted in (setting.time, setting.rate) if isinstance(wanted, str)]
    rows = from_header(rows, names) if names else rows
    width = len(rows[0].cells)
    columns = [_column(rows[0], wanted) for wanted in (setting.time, setting.rate)]
    if names or rows[0].cells[columns[1]][:1].isalpha():
        del rows[0]  # the header
    if ragged := next((row for row in rows if len(row.cells) != width), None):
        raise ValueError(f"line {ragged.line} has {len(ragged.cells)} columns, not {width}")
    times, values = (_with_points([row.cells[each] for row in rows]) for each in columns)
    if setting.time_format:
        times = [row.cells[columns[0]] for row in rows]

    rates: dict[float, list[float]] = {}
    latest = -math.inf
    for (number, _), time, rate in zip(rows, times, values, strict=True):
        if (time_s := _seconds(time, setting, number)) < latest:
            raise ValueError(f"line {number} is earlier than the one before it")
        latest = time_s
        if rate.lower() not in _MISSING:
            rates.setdefault(time_s, []).append(_number(rate, number, "a rate"))
    if len(rates) < 2:
        raise ValueError("it needs rates at two times or more")
    lengths_s = [end - start for start, end in itertools.pairwise(rates)]
    unit_bps = float(RATE.units[setting.unit or ""])
    return [*lengths_s, statistics.median(lengths_s)], [
        unit_bps * statistics.fmean(each) for each in rates.values()
    ]


def _column(first: Row, wanted: int | str) -> int:
    if isinstance(wanted, str):
        return column(first, wanted)
    if wanted > len(first.cells):
        raise ValueError(f"line {first.line} has no column {wanted}; {_COMMENTS}")
    return wanted - 1


def _with_points(cells: list[str]) -> list[str]:
    """Commas are decimal if one cannot be marking thousands, and no cell has a point."""
    decimal = any(re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", cell) for cell in cells)
    if not decimal or any("." in cell for cell in cells):
        return cells
    return [cell.replace(",", ".") for cell in cells]


def _seconds(text: str, setting: TraceFile, line: int) -> float:
    if setting.time_format is None:
        dated = re.search(r"\d[-:/_]\d", text)
        advice = "for dates, set time_format, as in '%Y-%m-%d %H:%M:%S'" if dated else _COMMENTS
        what = f"a time; {advice}"
        return _number(text, line, what) * float(DURATION.units[setting.time_unit])
    try:
        moment = datetime.strptime(text, setting.time_format)
    except ValueError as problem:
        raise ValueError(f"line {line}: {problem}; check time_format") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _number(text: str, line: int, what: str) -> float:
    try:
        if 0 <= (value := float(text)) < 1e30:
            return value
    except ValueError:
        pass
    if re.fullmatch(r"\d[\d.,\s]*[,\s][\d.,\s]+", text):
        what = "clear; write numbers as in 1400.25, with nothing between thousands"
    raise ValueError(f"line {line}: {text!r:.40} is not {what}")
