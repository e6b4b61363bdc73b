"""Parses CSV-like tables, detecting the delimiter, header and decimal mark. Raises ValueError."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from splitcore.errors import unknown

_HEADER_ROWS = 20
"""The number of rows searched for a header, which may follow titles and notes."""
_SPACER = r"\s'\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBERS = {
    "point": re.compile(rf"(\d*|[1-9]\d?\d?([,{_SPACER}]\d\d\d)+)(\.\d*)?([eE][+-]?\d+)?"),
    "comma": re.compile(rf"(\d*|[1-9]\d?\d?([.{_SPACER}]\d\d\d)+)(,\d*)?([eE][+-]?\d+)?"),
}
"""By decimal mark: an unsigned number, with or without thousands separators."""


class Row(NamedTuple):
    """One row of a table, with its line number in the file."""

    line: int
    cells: list[str]


def _lines(text: str) -> list[str]:
    return ["\n" if line[:2] == "# " else line for line in io.StringIO(text, newline=None)]


def delimiter_of(text: str) -> str:
    lines = [line for line in _lines(text) if line.strip()][-50:]
    sample = [re.sub(r'"[^"]*"', "q", line).strip(" \n") for line in lines]
    # A cell may contain a decimal comma or a date's space, so try the rarer delimiters first.
    found = next((d for d in "\t;," if 2 * sum(d in x for x in sample) > len(sample)), " ")
    numeric = [line for line in sample if line[:1].isdigit()]
    if (
        found == ","
        and all(re.fullmatch(r"\d([.,]?\d)*( +-?\d([.,]?\d)*)+", line) for line in numeric)
        and any(number(cell, "point") is None for line in numeric for cell in line.split(","))
    ):
        return " "  # the commas are inside numbers
    return found


def read_rows(text: str) -> list[Row]:
    """The table's rows, without empty ones and without comments, which start with `# `."""
    lines, delimiter = _lines(text), delimiter_of(text)
    reader = csv.reader((x.strip(" ") for x in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as problem:
        raise ValueError(f"line {reader.line_num}: {problem}") from None
    if delimiter == " ":
        rows = [Row(line, list(filter(None, cells))) for line, cells in rows]
    if not (rows := [row for row in rows if any(row.cells)]):
        raise ValueError("it is empty")
    return rows


def from_header(rows: list[Row], names: Sequence[str]) -> list[Row]:
    """The rows from the header on: the row with most of `names`, or else with most cells."""
    wanted = {name.lower() for name in names}

    def likeness(index: int) -> tuple[int, int]:
        cells = [cell.lower() for cell in rows[index].cells if cell]
        return (found := len(wanted.intersection(cells))), 0 if found else len(cells)

    return rows[max(range(len(rows[:_HEADER_ROWS])), key=likeness) :]


def column(header: Row, name: str) -> int:
    names = [cell.lower() for cell in header.cells]
    if (count := names.count(name.lower())) == 1:
        return names.index(name.lower())
    known = filter(None, header.cells)
    problem = f"two columns are {name!r}" if count else unknown("column", name, known)
    raise ValueError(f"line {header.line}: {problem}")


def number(cell: str, decimal: str) -> float | None:
    """The cell's value, or None unless it is a number >= 0. `decimal` is "point" or "comma"."""
    if not (match := _NUMBERS[decimal].fullmatch(cell.removeprefix("+"))):
        return None
    whole, fraction = re.sub(r"\D", "", match[1]), (match[3] or "")[1:]
    return float(f"{whole}.{fraction}{match[4] or ''}") if whole or fraction else None


def decimal_mark(rows: Sequence[Row], index: int, delimiter: str) -> str:
    """Infer the decimal mark of one column, where 1,500 and 1.500 could each be 1.5 or 1500."""
    cells = [row.cells[index] for row in rows]
    if mark := _unambiguous_mark(cells):
        return "point" if mark == "comma" and _has_decimal_points_too(cells) else mark
    unclear = [
        row for row, cell in zip(rows, cells, strict=True) if re.fullmatch(r".*\d[.,]\d{3}", cell)
    ]
    if not unclear:
        return "point"
    line, first = unclear[0].line, unclear[0].cells[index]
    as_decimal, as_thousands = ("point", "comma") if "." in first else ("comma", "point")
    # Among values such as 950, the cell 1,200 is plausible only as 1200.
    whole = [int(cell) for cell in cells if cell.isdecimal() and int(cell)]
    largest = max(number(row.cells[index], as_decimal) or 0 for row in unclear)
    if whole and max(whole) < 1000 and statistics.median(whole) >= max(100, 10 * largest):
        return as_thousands
    if delimiter == "," or (as_decimal == "point" and max(whole, default=0) >= 1000):
        return "point"
    if mark := _unambiguous_mark([cell for row in rows[:1000] for cell in row.cells]):
        return mark
    if as_decimal == "point" and delimiter != ";":
        return "point"
    raise ValueError(
        f"line {line}: {first!r} is not clear; set decimal: {as_thousands} if it is "
        f"{number(first, as_thousands) or 0:g}, or decimal: {as_decimal} if it is "
        f"{number(first, as_decimal) or 0:g}"
    )


def _has_decimal_points_too(cells: Sequence[str]) -> bool:
    """Whether cells such as 1.400 are nearer to the others as decimals than as thousands."""
    pointed = [float(cell) for cell in cells if re.fullmatch(r"\d+\.\d{3}", cell)]
    others = [number(cell, "comma") or 0 for cell in cells if "," in cell]
    return bool(pointed and others) and max(others) < 30 * min(pointed)


def _unambiguous_mark(cells: Sequence[str]) -> str | None:
    """The decimal mark of the first cell that parses with exactly one of the two marks."""
    for cell in cells:
        if not cell.isdecimal():
            marks = [mark for mark in _NUMBERS if number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None
