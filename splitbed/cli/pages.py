"""Commands that show runs."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.program import app, plain_errors
lazy from splitbed.dashboard import dashboard as serving_dashboard
lazy from splitbed.dashboard.testbed import testbed_at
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
    with plain_errors():
        for line in report_on(folders, out, rounds):
            typer.echo(line)


@app.command(short_help="Serve the dashboard of a standing testbed.")
def dashboard(
    attach: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The testbed's controller.")
    ] = "127.0.0.1:50051",
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 is any that is free.")
    ] = "127.0.0.1:0",
) -> None:
    """Show a standing testbed's latest run, whoever started it, until Ctrl-C."""
    with (
        plain_errors(),
        testbed_at(attach) as testbed,
        serving_dashboard(listen, testbed.showing) as url,
    ):
        typer.echo(f"dashboard at {url}")
        threading.Event().wait()
