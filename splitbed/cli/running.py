"""Commands that train."""

from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.program import (
    Address,
    ScenarioName,
    Settings,
    app,
    exit_unless_finished,
    plain_errors,
)


@app.command(short_help="Train a scenario into a run folder.")
def run(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    attach: Address = None,
) -> None:
    """Train a scenario, and write its records and model to a run folder."""
    from splitbed.launch import launch
    from splitbed.progress import Progress
    from splitbed.scenario_file import read_scenario

    with plain_errors():
        chosen = read_scenario(scenario, settings or [])
        with Progress() as progress:
            folder = launch(chosen, Path(scenario).stem, out, attach, progress)
        progress.conclude(folder)
        exit_unless_finished(folder.summary)
