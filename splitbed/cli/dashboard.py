"""`splitbed dashboard`: serve the dashboard of a standing testbed."""

import threading
from typing import Annotated

import typer

from splitbed.cli.app import app, exit_on_error
lazy from splitbed.dashboard import dashboard as serve_dashboard
lazy from splitbed.dashboard.testbed import testbed_at


@app.command(short_help="Serve the dashboard of a standing testbed.")
def dashboard(
    attach: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The testbed's controller.")
    ] = "127.0.0.1:50051",
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free port.")
    ] = "127.0.0.1:0",
) -> None:
    """Show a standing testbed's latest run, whoever started it, until Ctrl-C."""
    with (
        exit_on_error(),
        testbed_at(attach) as testbed,
        serve_dashboard(listen, testbed.snapshot) as url,
    ):
        typer.echo(f"dashboard at {url}")
        threading.Event().wait()
