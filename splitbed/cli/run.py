"""`splitbed run` and `splitbed resume`: train a scenario into a run folder."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from splitbed.cli.app import (
    Address,
    ScenarioName,
    Settings,
    app,
    exit_on_error,
    exit_unless_finished,
)
lazy from splitbed.launch import resumption
lazy from splitbed.launch.interactive import run_interactively
lazy from splitbed.launch.launch import launch
lazy from splitbed.scenarios.load import read_scenario

Dashboard = Annotated[bool, typer.Option(help="Serve a live dashboard on 127.0.0.1.")]
Port = Annotated[int, typer.Option(metavar="PORT", min=0, max=65535, help="0 picks a free port.")]
Report = Annotated[bool, typer.Option(help="Write report.html and trace.json.")]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Write scalars to the folder's tensorboard/.")
]


@app.command(short_help="Train a scenario into a run folder.")
def run(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    attach: Address = None,
    dashboard: Dashboard = True,
    dashboard_port: Port = 0,
    report: Report = True,
    tensorboard: TensorBoard = False,
) -> None:
    """Train a scenario, and write its records and model to a run folder."""
    with exit_on_error():
        config = read_scenario(scenario, settings or [])
        start = partial(launch, config, Path(scenario).stem, out, attach)
        folder = run_interactively(
            start, dashboard_port if dashboard else None, report, tensorboard
        )
        exit_unless_finished(folder.summary)


@app.command(short_help="Continue a run from its last checkpoint.")
def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")],
    attach: Address = None,
    dashboard: Dashboard = True,
    dashboard_port: Port = 0,
    report: Report = True,
    tensorboard: TensorBoard = False,
) -> None:
    """Go back to a stopped run's last checkpoint, redo the rounds since, and finish it."""
    with exit_on_error():
        start = partial(resumption.resume, folder, attach)
        done = run_interactively(start, dashboard_port if dashboard else None, report, tensorboard)
        exit_unless_finished(done.summary)
