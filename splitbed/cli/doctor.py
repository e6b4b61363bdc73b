"""`splitbed doctor`: measure how faithfully this host emulates."""

import textwrap
from typing import Annotated

import typer

from splitbed.cli.app import (
    Address,
    app,
    exit_on_error,
)
lazy from splitbed.display.progress import Progress
lazy from splitbed.doctor.checks import examine


@app.command(short_help="Measure how faithfully this host emulates.")
def doctor(
    devices: Annotated[int, typer.Option(min=3, max=500, help="The most devices to try.")] = 32,
    attach: Address = None,
) -> None:
    """Measure the link error, the compute error and how many devices run in real time here."""
    with exit_on_error(), Progress() as progress:
        findings = list(examine(devices, attach, progress.notice))
    for check, good, *paragraphs in findings:
        typer.echo(f"\n{check}: {'good' if good else 'poor'}")
        for paragraph in filter(None, paragraphs):
            typer.echo(textwrap.indent(textwrap.fill(paragraph, 78), "  "))
