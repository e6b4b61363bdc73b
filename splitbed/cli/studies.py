"""Commands that make many runs, and compare them."""

from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.program import (
    Settings,
    app,
    fail,
    plain_errors,
)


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
    from rich.console import Console

    from splitbed.reproduce import command

    if (full or data) and not train:
        fail("--full and --data are for the figures of accuracy; add --train")
    with plain_errors():
        folder = command.claim_folder(paper, out)
        parts = [command.trained(paper, settings or [], full, data, folder)] if train else []
        parts.insert(0, command.simulated(paper, settings or [], trials, folder))
    for found in parts:
        Console(markup=False, highlight=False).print(
            "", *found.method, command.table(found), sep="\n"
        )
    typer.echo(f"figures, numbers and claims are in {folder}")
