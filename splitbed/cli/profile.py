"""`splitbed profile`: measure each block of a model."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer
lazy from rich.console import Console

from splitbed.cli.app import (
    Settings,
    app,
    exit_on_error,
)
lazy from splitbed.display.profile_table import measure, stage_table, table


@app.command(short_help="Measure each block of a model.")
def profile(
    model: Annotated[str, typer.Argument(help="A built-in, FILE.py:FUNCTION, or a scenario file.")],
    settings: Settings = None,
    shape: Annotated[
        str | None, typer.Option(metavar="3x32x32", help="Sample shape, instead of the data's.")
    ] = None,
    classes: Annotated[int, typer.Option(min=1, max=10**6, help="Classes, with --shape.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print a profile to simulate.")] = False,
) -> None:
    """Measure each block of a model: FLOPs, time, output, weights, memory and energy."""
    with exit_on_error(), redirect_stdout(sys.stderr):  # a model may print as it is built
        measured, scenario, caption = measure(model, settings or [], shape, classes)
    if as_json:
        typer.echo(measured.model_dump_json(indent=2, exclude_none=True))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(caption, table(measured))
    console.print(*stage_table(measured, scenario))
    for group in measured.tied:
        typer.echo(f"blocks {list(group)} share weights, so they stay on one side of the link")
