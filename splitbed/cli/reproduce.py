"""`splitbed reproduce`: redo a paper's figures and test its claims."""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console

from splitbed.cli.app import Settings, app, exit_on_error, fail
lazy from splitbed.reproduce import command


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="sd-hfsl, sd-hfsl-second or u-psl.")],
    train: Annotated[
        bool,
        typer.Option("--train", help="Make the figures of accuracy too, through live services."),
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="Train at the paper's size.")] = False,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds mnist/, cifar10/ or ham10000/.")
    ] = None,
    trials: Annotated[int, typer.Option(min=2, max=1000, help="For simulated figures.")] = 20,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/reproduce-PAPER.")
    ] = None,
) -> None:
    """Redo a paper's figures, and test its claims. Run it again to continue after a stop."""
    if (full or data) and not train:
        fail("--full and --data are for the figures of accuracy; add --train")
    with exit_on_error(), command.folder_for(paper, out) as folder:
        sections = [command.trained(paper, settings or [], full, data, folder)] if train else []
        sections.insert(0, command.simulated(paper, settings or [], trials, folder))
    for findings in sections:
        Console(markup=False, highlight=False).print(
            "", *findings.method, command.table(findings), sep="\n"
        )
    typer.echo(f"figures, numbers and claims are in {folder}")
