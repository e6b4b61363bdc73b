"""The Typer application, the options that commands share, and their error handling."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer

lazy from splitcore.errors import SplitbedError
lazy from splitcore.runtime.interrupt import Interrupted
lazy from splitcore.runtime.output import discard_stdout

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
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Use a testbed that is already up.")
]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"splitbed {version('splitbed')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A testbed for U-shaped split learning: real tensors, shaped links, measured time."""


def exit_unless_finished(summary: dict[str, Any]) -> None:
    """Exit with status 1 if the run failed, or 130 if it was interrupted."""
    if summary["status"] == "failed":
        fail(summary["error"])
    if summary["status"] == "interrupted":
        raise typer.Exit(130)


def fail(message: str) -> None:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn expected errors into one line on stderr and an exit status, with no traceback."""
    try:
        yield
    except SplitbedError as error:
        fail(str(error))
    except BrokenPipeError:
        discard_stdout()
        raise typer.Exit(130) from None
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Interrupted, KeyboardInterrupt:
        raise typer.Exit(130) from None
