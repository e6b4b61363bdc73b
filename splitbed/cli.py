"""The `splitbed` command. Each command imports what it needs itself, so that --help is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ScenarioName = Annotated[
    str, typer.Argument(metavar="[SCENARIO]", help="A scenario file, or a preset.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change one key. May be repeated."),
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"splitbed {version('splitbed')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A testbed for U-shaped split learning: real tensors, shaped links, measured time."""


@app.command()
def run(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    attach: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Use a testbed that is already up.")
    ] = None,
) -> None:
    """Train a scenario, and write its records and model to a run folder."""
    from splitbed.launch import launch
    from splitbed.progress import Progress
    from splitbed.scenario_file import read_scenario

    with _plain_errors():
        chosen = read_scenario(scenario, settings or [])
        with Progress() as progress:
            folder = launch(chosen, Path(scenario).stem, out, attach, progress)
        progress.conclude(folder)
        if folder.summary["status"] == "failed":
            _fail(folder.summary["error"])
        if folder.summary["status"] == "interrupted":
            raise typer.Exit(130)


def _fail(message: str) -> None:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)


@contextmanager
def _plain_errors() -> Iterator[None]:
    from splitcore.errors import SplitbedError
    from splitcore.interrupt import Interrupted

    try:
        yield
    except SplitbedError as error:
        _fail(str(error))
    except Interrupted:
        raise typer.Exit(130) from None
