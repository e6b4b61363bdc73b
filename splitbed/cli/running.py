"""Commands that train."""

from functools import partial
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
    dashboard: Annotated[bool, typer.Option(help="Serve a live dashboard on 127.0.0.1.")] = True,
    dashboard_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="0 is any that is free.")
    ] = 0,
    report: Annotated[bool, typer.Option(help="Write report.html and trace.json.")] = True,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write scalars to the folder's tensorboard/.")
    ] = False,
) -> None:
    """Train a scenario, and write its records and model to a run folder."""
    from splitbed.attended import attend
    from splitbed.launch import launch
    from splitbed.scenario_file import read_scenario

    with plain_errors():
        chosen = read_scenario(scenario, settings or [])
        folder = attend(
            partial(launch, chosen, Path(scenario).stem, out, attach),
            dashboard_port=dashboard_port if dashboard else None,
            report=report,
            tensorboard=tensorboard,
        )
        exit_unless_finished(folder.summary)
