"""`splitbed report`: rebuild a run's report, or compare runs."""

from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.app import app, exit_on_error
lazy from splitbed.report.command import report_on


@app.command(short_help="Rebuild a run's report, or compare runs.")
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write the report here, with each chart as PDF and SVG. "
            "For several runs the default is comparison/.",
        ),
    ] = None,
    rounds: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Only these rounds, or this one.")
    ] = None,
) -> None:
    """Rebuild one run's report.html and trace.json, or compare several runs."""
    with exit_on_error():
        for line in report_on(folders, out, rounds):
            typer.echo(line)
