"""Commands that make many runs, and compare them."""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console

from splitbed.cli.program import ScenarioName, Settings, app, fail, plain_errors
lazy from splitbed.reproduce import command
lazy from splitbed.sweeps.grid import read_axes
lazy from splitbed.sweeps.sweep import run_sweep


@app.command(short_help="Run a grid of settings on the same seeds, and compare them.")
def sweep(
    scenario: ScenarioName = "quickstart",
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY.PATH=A,B,...", help="The values of one key. May be repeated."),
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Compare with every built-in planner too.")
    ] = False,
    seeds: Annotated[int, typer.Option(help="How many, from the scenario's own on.")] = 5,
    target: Annotated[
        float | None, typer.Option(metavar="0.9", help="Give the time to this accuracy.")
    ] = None,
    settings: Settings = None,
    jobs: Annotated[
        int | None, typer.Option(help="Runs at once. On the realtime clock it is always one.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/sweep-SCENARIO.")
    ] = None,
) -> None:
    """Run each combination of values on the same seeds, and give means with 95% intervals.

    Finished runs are kept, so run it again to continue after a stop, or to add values or seeds.
    """
    with plain_errors():
        axes = read_axes(vary or [])
        found = run_sweep(scenario, axes, settings or [], seeds, baselines, target, jobs, out)
    typer.echo(f"\n{found}\n\ntables, figures and runs are in {found.path}")
    if found.failures:
        fail(f"these have no figures, since a run of theirs failed: {'; '.join(found.failures)}")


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
    with plain_errors(), command.folder_for(paper, out) as folder:
        parts = [command.trained(paper, settings or [], full, data, folder)] if train else []
        parts.insert(0, command.simulated(paper, settings or [], trials, folder))
    for found in parts:
        Console(markup=False, highlight=False).print(
            "", *found.method, command.table(found), sep="\n"
        )
    typer.echo(f"figures, numbers and claims are in {folder}")
