"""Formats a sweep's table as text, LaTeX and CSV."""

import io
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table

_MOST_DECIMALS = 6
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Measure(NamedTuple):
    """A column to show. Values are multiplied by `scale`; `compared` adds a difference column."""

    column: str
    title: str
    scale: float = 1.0
    compared: bool = True


def shown_measures(table: pd.DataFrame, target: float | None) -> list[Measure]:
    """Participants are shown next to round time, since dropping devices can shorten a round."""
    measures = [
        Measure("latency_s", "round time (s)"),
        Measure("participants", "devices a round", compared=False),
    ]
    if table["energy_j"].notna().any():
        measures.append(Measure("energy_j", "energy (J)"))
    if table["memory_bytes"].notna().any():
        measures.append(Measure("memory_bytes", "device memory (MB)", 1e-6, compared=False))
    if table["accuracy"].notna().any():
        measures.append(Measure("accuracy", "accuracy (%)", 100))
    if target is not None:
        measures.append(Measure("time_to_target_s", f"time to {100 * target:g}% (s)"))
    return measures


def format_rows(table: pd.DataFrame, keys: Sequence[str], target: float | None) -> list[list[str]]:
    """Return the table's cells as text, with the header as the first row."""
    columns = [[key, *map(str, table[key])] for key in keys]
    for column, title, scale, compared in shown_measures(table, target):
        means = _cells(table, column, scale, "")
        for index, row in enumerate(table.to_dict("records")):
            if not row["seeds"]:
                means[index] = "failed"
            elif column == "time_to_target_s" and row["reached"] < row["seeds"]:
                means[index] = f"{row['reached']} of {row['seeds']} reached"
        columns.append([title, *means])
        if compared and table[f"{column}_diff"].notna().any():
            columns.append(["difference", *_cells(table, f"{column}_diff", scale, "+")])
    return [list(row) for row in zip(*columns, strict=True)]


def _cells(table: pd.DataFrame, column: str, scale: float, sign: str) -> list[str]:
    """Format "mean ± half-width". The median half-width gets 2 digits, or else the mean 4."""
    means = table[column] * scale
    halves = table[f"{column}_high"] * scale - means
    usual = halves[halves > 1e-9 * means.abs()].median()
    usual = means.abs().median() / 100 if math.isnan(usual) else usual
    decimals = min(max(1 - math.floor(math.log10(usual)), 0), _MOST_DECIMALS) if usual > 0 else 1
    return [
        ""
        if math.isnan(mean)
        else f"{mean:{sign}.{decimals}f}" + ("" if math.isnan(half) else f" ± {half:.{decimals}f}")
        for mean, half in zip(means, halves, strict=True)
    ]


def as_text(rows: list[list[str]], keys: int) -> str:
    header, *body = rows
    columns = (Column(x, justify="left" if i < keys else "right") for i, x in enumerate(header))
    table, text = (
        Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False),
        io.StringIO(),
    )
    for row in body:
        table.add_row(*row)
    plainly: dict[str, Any] = dict.fromkeys(
        ("markup", "emoji", "highlight", "force_jupyter"), False
    )
    Console(file=text, width=10_000, color_system=None, **plainly).print(table)
    return text.getvalue().rstrip()


def as_latex(rows: list[list[str]], keys: int) -> str:
    header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{'l' * keys}{'r' * (len(rows[0]) - keys)}}}"
    lines = "% Needs the package booktabs.", opening, r"\toprule", header, r"\midrule", *body
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex(cell: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in " ".join(cell.split()))
    return re.sub(r"^-(?=\d)", "$-$", escaped)


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""

    def as_typed(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\s]", cell) else cell

    safe = {str(key): table[key].map(as_typed) for key in table.select_dtypes(exclude="number")}
    return table.assign(**safe).to_csv(index=False)
