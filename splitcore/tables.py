"""Tables as people and spreadsheets save them. A ValueError says what is wrong, and where."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from splitcore.errors import unknown

_HEADER_ROWS = 20
"""How far down a header is looked for, below titles and notes."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(text: str) -> list[Row]:
    """Without empty rows, and without comments, which start with `# `."""
    lines = ["\n" if line[:2] == "# " else line for line in io.StringIO(text, newline=None)]
    sample = [re.sub(r'"[^"]*"', "q", line).strip(" \n") for line in lines if line.strip()][-50:]
    # A decimal comma or a date's space can lie inside a cell, so the rarer marks come first.
    delimiter = next((d for d in "\t;," if 2 * sum(d in x for x in sample) > len(sample)), " ")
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
    """From the row that has the most of these names, or else the first of the fullest, on."""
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
