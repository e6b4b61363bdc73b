"""The `splitbed` command. Each command imports what it needs itself, so that --help is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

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
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Use a testbed that is already up.")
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

    with _plain_errors():
        chosen = read_scenario(scenario, settings or [])
        with Progress() as progress:
            folder = launch(chosen, Path(scenario).stem, out, attach, progress)
        progress.conclude(folder)
        _exit_unless_finished(folder.summary)


@app.command(short_help="Compare a scenario's training with plain PyTorch.")
def verify(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    rounds: Annotated[int, typer.Option(min=1, help="How many to train.")] = 3,
    tolerance: Annotated[float, typer.Option(min=0, help="The difference allowed.")] = 1e-5,
    attach: Address = None,
) -> None:
    """Train a few rounds through the services and in plain PyTorch, and compare the models."""
    from tempfile import TemporaryDirectory

    from splitbed.launch import launch
    from splitbed.progress import Progress
    from splitbed.scenario_file import read_scenario

    with _plain_errors(), TemporaryDirectory(prefix="splitbed-") as scratch:
        chosen = read_scenario(scenario, settings or [])
        if chosen.model_is_profile:
            _fail("model: a profile has no weights to verify")
        changes = [f"rounds={rounds}", "train.eval_every=0"]
        changes += ["clock=virtual"] if chosen.clock == "simulated" else []
        chosen = read_scenario(scenario, [*(settings or []), *changes])
        with Progress() as progress:
            folder = launch(chosen, "verify", Path(scratch), attach, progress)
            _exit_unless_finished(folder.summary)
            progress.notice("training the same rounds in plain PyTorch")
            from splitbed.verify import compare

            verdict = compare(folder.path, chosen)
    typer.echo("\nlargest difference from plain PyTorch")
    for label, found in ("weights", verdict.weights), ("buffers", verdict.buffers):
        where = f", in {found.where}" if found and found.size else ""
        typer.echo(f"  {label}  {f'{found.size:.2g}' if found else 'there are none'}{where}")
    if not verdict.within(tolerance):
        _fail(f"the models differ by more than {tolerance:g}")
    if not verdict.change:
        _fail("no weight changed in these rounds, so they prove nothing")
    typer.echo(f"equal within {tolerance:g}, after weights moved by up to {verdict.change:.2g}")


@app.command(short_help="Measure each block of a model.")
def profile(
    model: Annotated[str, typer.Argument(help="A built-in, FILE.py:FUNCTION, or a scenario file.")],
    settings: Settings = None,
    shape: Annotated[
        str | None, typer.Option(metavar="3x32x32", help="One sample's, instead of the data's.")
    ] = None,
    classes: Annotated[int, typer.Option(min=1, max=10**6, help="With --shape.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print a profile to simulate.")] = False,
) -> None:
    """Measure each block of a model: FLOPs, time, and the size of its output and weights."""
    import sys
    from contextlib import redirect_stdout

    from rich.console import Console

    from splitbed.profile_table import measure, table

    with _plain_errors(), redirect_stdout(sys.stderr):  # a model may print as it is built
        measured, caption = measure(model, settings or [], shape, classes)
    if as_json:
        typer.echo(measured.model_dump_json(indent=2))
        return
    Console(markup=False, emoji=False, highlight=False).print(caption, table(measured))
    for group in measured.tied:
        typer.echo(f"blocks {list(group)} share weights, so they stay on one side of the link")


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
        _fail("--full and --data are for the figures of accuracy; add --train")
    with _plain_errors():
        folder = command.claim_folder(paper, out)
        parts = [command.trained(paper, settings or [], full, data, folder)] if train else []
        parts.insert(0, command.simulated(paper, settings or [], trials, folder))
    for found in parts:
        Console(markup=False, highlight=False).print(
            "", *found.method, command.table(found), sep="\n"
        )
    typer.echo(f"figures, numbers and claims are in {folder}")


def _exit_unless_finished(summary: dict[str, Any]) -> None:
    if summary["status"] == "failed":
        _fail(summary["error"])
    if summary["status"] == "interrupted":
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
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (Interrupted, KeyboardInterrupt):
        raise typer.Exit(130) from None
