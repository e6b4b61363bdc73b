"""Reading link traces: Mahimahi files, and tables of time and throughput."""

import csv
import itertools
import math
import statistics
from collections import Counter
from datetime import UTC, datetime

from splitcore.courses import Trace
from splitcore.errors import SplitbedError, unknown
from splitcore.scenario import Scenario
from splitcore.surroundings import TraceFile
from splitcore.units import DURATION, RATE
from splitcore.usercode import UserFiles

_PACKET_BITS = 1500 * 8
_MISSING = "", "-", "na", "n/a", "nan", "null"

Lines = list[tuple[int, str]]
Spells = tuple[list[float], list[float]]
"""Lengths in seconds, and the rate that holds in each."""


def read_traces(scenario: Scenario, files: UserFiles) -> dict[TraceFile, Trace]:
    return {
        setting: read_trace(setting, files.path(setting.trace).read_bytes())
        for setting in scenario.trace_files()
    }


def read_trace(setting: TraceFile, content: bytes) -> Trace:
    try:
        numbered = enumerate(content.decode("utf-8-sig").splitlines(), 1)
        lines = [(n, line) for n, line in numbered if line.strip(" \t,;") and line[:2] != "# "]
        if not lines:
            raise ValueError("it is empty")
        lengths_s, rates_bps = _table(lines, setting) if setting.unit else _mahimahi(lines)
        if not any(rates_bps):
            raise ValueError("its rate is zero throughout")
    except UnicodeDecodeError:
        raise SplitbedError(f"{setting.trace} is not text in UTF-8") from None
    except (ValueError, csv.Error) as problem:
        raise SplitbedError(f"{setting.trace}: {problem}") from None
    return Trace(setting.model_dump_json(), lengths_s, rates_bps)


def _mahimahi(lines: Lines) -> Spells:
    """Each line is a millisecond in which a packet may leave. The last is the trace's length."""
    stamps: list[int] = []
    for number, line in lines:
        if not (line.strip().isdecimal() and len(line) < 16):
            raise ValueError(
                f"line {number}, {line!r:.40}, is no Mahimahi timestamp; for a table, name its "
                "columns and unit, as in {trace: FILE, time: 1, rate: 2, unit: Mbit/s}"
            )
        if stamps and int(line) < stamps[-1]:
            raise ValueError(f"line {number} is earlier than the one before it")
        stamps.append(int(line))
    if not stamps[-1]:
        raise ValueError("its last timestamp must be above zero")
    spells, now = [], 0
    for stamp, packets in sorted(Counter(stamp or stamps[-1] for stamp in stamps).items()):
        if stamp - 1 > now:
            spells.append(((stamp - 1 - now) / 1000, 0.0))
        spells.append((0.001, packets * _PACKET_BITS * 1000.0))
        now = stamp
    return [length for length, _ in spells], [rate for _, rate in spells]


def _table(lines: Lines, setting: TraceFile) -> Spells:
    """A row's rate holds until the next row's time. Rows with one time share it evenly."""
    try:
        delimiter = csv.Sniffer().sniff(lines[0][1].strip(), "\t;, ").delimiter
    except csv.Error:
        raise ValueError(f"line {lines[0][0]} should have columns for time and rate") from None
    rows = [
        (number, [cell.strip() for cell in cells])
        for number, line in lines
        for cells in csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
    ]
    first = rows[0][1]
    columns = [_column(first, wanted) for wanted in (setting.time, setting.rate)]
    if str in map(type, (setting.time, setting.rate)) or first[columns[1]][:1].isalpha():
        del rows[0]  # the header

    rates: dict[float, list[float]] = {}
    latest = -math.inf
    for number, cells in rows:
        if len(cells) != len(first):
            raise ValueError(f"line {number} has {len(cells)} columns, not {len(first)}")
        time, rate = (cells[column] for column in columns)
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


def _column(first: list[str], wanted: int | str) -> int:
    if isinstance(wanted, int):
        if wanted > len(first):
            raise ValueError(f"it has {len(first)} columns, so none is number {wanted}")
        return wanted - 1
    names = [name.lower() for name in first]
    if (count := names.count(wanted.lower())) != 1:
        raise ValueError(
            f"two columns are {wanted!r}" if count else unknown("column", wanted, first)
        )
    return names.index(wanted.lower())


def _seconds(text: str, setting: TraceFile, line: int) -> float:
    if setting.time_format is None:
        what = "a time; for dates, set time_format, as in '%Y-%m-%d %H:%M:%S'"
        return _number(text, line, what) * float(DURATION.units[setting.time_unit])
    try:
        moment = datetime.strptime(text, setting.time_format)
    except ValueError as problem:
        raise ValueError(f"line {line}: {problem}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _number(text: str, line: int, what: str) -> float:
    try:
        if 0 <= (value := float(text)) < 1e30:
            return value
    except ValueError:
        pass
    raise ValueError(f"line {line}: {text!r:.40} is not {what}")
