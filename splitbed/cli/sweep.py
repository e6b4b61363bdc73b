"""`splitbed sweep`: run a grid of settings on the same seeds."""

from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.app import ScenarioName, Settings, app, exit_on_error, fail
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
    seeds: Annotated[int, typer.Option(help="How many, counting up from the scenario's.")] = 5,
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
    with exit_on_error():
        axes = read_axes(vary or [])
        result = run_sweep(scenario, axes, settings or [], seeds, baselines, target, jobs, out)
    typer.echo(f"\n{result}\n\ntables, figures and runs are in {result.path}")
    if result.failures:
        fail(f"these have no figures, since a run of theirs failed: {'; '.join(result.failures)}")
