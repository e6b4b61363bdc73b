"""`splitbed privacy`: measure what an edge could learn at each cut."""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console

from splitbed.cli.app import (
    Settings,
    app,
    exit_on_error,
)
lazy from splitbed.display.progress import Progress
lazy from splitbed.privacy import figures, tables
lazy from splitbed.privacy.audit import run_audit
lazy from splitbed.privacy.target import AuditTarget


@app.command(short_help="Show what an edge could learn at each cut.")
def privacy(
    subject: Annotated[
        str, typer.Argument(metavar="[SCENARIO|RUN]", help="A scenario, or a run's folder.")
    ] = "quickstart",
    settings: Settings = None,
    samples: Annotated[int, typer.Option(min=20, max=5000, help="How many samples to use.")] = 1000,
    known: Annotated[
        int | None, typer.Option(min=2, help="Labels that the attacker has. By default, half.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default, RUN/privacy or runs/privacy-SCENARIO."),
    ] = None,
) -> None:
    """Picture the smashed data at each cut, and measure what it and the gradients give away.

    A run's folder gives its trained model, and a scenario its initial one.
    """
    with exit_on_error():
        target = AuditTarget.named(subject, settings or [])
        with Progress() as progress:
            audit = run_audit(target, samples, known, progress.notice)
        Console(markup=False, emoji=False, highlight=False).print(*tables.describe(audit), sep="\n")
        in_run = target.run / "privacy" if target.run else None
        folder = out or in_run or Path("runs", f"privacy-{Path(subject).stem}")
        folder.mkdir(parents=True, exist_ok=True)
        tables.write_csv(audit, folder / "leakage.csv")
        figures.draw(audit, folder)
    typer.echo(f"\npictures and numbers are in {folder}")
