"""Formats an audit for the terminal and as CSV."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.table import Table

from splitbed.privacy.audit import CORRELATION, GUESSES, SENT, Audit
from splitcore.schedule.schemes import SCHEMES


def describe(audit: Audit) -> Iterator[str | Table]:
    scenario, file = audit.target.scenario, audit.target.model_file
    yield f"\n{f'the trained model in {file}' if file else 'the initial, untrained model'}"
    if SENT in audit.smashed:
        stated = scenario.privacy.model_dump(
            include={"clip_activations", "clip_gradients", "noise"}
        )
        defences = ", ".join(f"{key} {value:g}" for key, value in stated.items() if value)
        yield f"each cell is bare -> as sent, with {defences}"
    yield _table(audit, "first", [CORRELATION, GUESSES["activations"]])
    if SCHEMES[scenario.scheme].sends_labels:
        yield f"Under {scenario.scheme} the edge need not guess: it is sent the labels."
    else:
        yield _table(audit, "second", [GUESSES["gradients"], GUESSES["body"]])
    scored = audit.samples - audit.known
    yield (
        "Distance correlation with the input is squared and bias-corrected: 0 is independent.\n"
        f"The attacker knows the labels of {audit.known:,} samples and fits a linear classifier to "
        f"them. It is scored on {scored:,} others, to within {98 / math.sqrt(scored):.0f} points, "
        f"where the majority class gets {audit.majority:.1%}. A better attack may learn more."
    )


def _table(audit: Audit, which: str, measures: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(f"{which} cut", justify="right")
    table.add_column("after block", overflow="fold")
    for measure in measures:
        table.add_column(measure, justify="right")
    for cut in sorted({r.cut for r in audit.measurements if r.measure in measures}):
        cells = (_cell(audit, measure, cut) for measure in measures)
        table.add_row(str(cut), audit.blocks[cut - 1], *cells)
    return table


def _cell(audit: Audit, measure: str, cut: int) -> str:
    values = [r.value for r in audit.measurements if (r.measure, r.cut) == (measure, cut)]
    style = "z5.2f" if measure == CORRELATION else "6.1%"
    return " -> ".join(f"{value:{style}}" for value in values) or "none are sent"


def write_csv(audit: Audit, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(
            ["measure", "cut", "first_cut", "form", "value", "chance", "samples", "known"]
        )
        for measure, cut, form, value in sorted(audit.measurements):
            first = (
                cut if measure in (CORRELATION, GUESSES["activations"]) else audit.second_cuts[cut]
            )
            chance, known = (0, "") if measure == CORRELATION else (audit.majority, audit.known)
            numbers = f"{value:.6g}", f"{chance:.6g}"
            rows.writerow([measure, cut, first, form, *numbers, audit.samples, known])
