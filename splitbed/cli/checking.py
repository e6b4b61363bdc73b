"""Commands that look at a model, or at the host, before they are relied on."""

import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer
lazy from rich.console import Console

from splitbed.cli.program import (
    Address,
    ScenarioName,
    Settings,
    app,
    exit_unless_finished,
    fail,
    plain_errors,
)
lazy from splitbed.display.profile_table import measure, stage_table, table
lazy from splitbed.display.progress import Progress
lazy from splitbed.doctor.checks import examine
lazy from splitbed.launch.launch import launch
lazy from splitbed.privacy import figures, tables
lazy from splitbed.privacy.audit import look
lazy from splitbed.privacy.target import Subject
lazy from splitbed.scenarios.load import read_scenario
lazy from splitbed.verify.compare import compare


@app.command(short_help="Compare a scenario's training with plain PyTorch.")
def verify(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    rounds: Annotated[int, typer.Option(min=1, help="How many to train.")] = 3,
    tolerance: Annotated[float, typer.Option(min=0, help="The difference allowed.")] = 1e-5,
    attach: Address = None,
) -> None:
    """Train a few rounds through the services and in plain PyTorch, and compare the models."""
    with plain_errors(), TemporaryDirectory(prefix="splitbed-") as scratch:
        chosen = read_scenario(scenario, settings or [])
        if chosen.model_is_profile:
            fail("model: a profile has no weights to verify")
        changes = [f"rounds={rounds}", f"train.eval_every={rounds}"]
        changes += ["clock=virtual"] if chosen.clock == "simulated" else []
        changes += ["codec=fp32", "privacy.noise=0"]
        changes += ["privacy.clip_activations=none", "privacy.clip_gradients=none"]
        stated, chosen = chosen, read_scenario(scenario, [*(settings or []), *changes])
        if (stated.codec.by_tensor_kind, stated.privacy) != (
            chosen.codec.by_tensor_kind,
            chosen.privacy,
        ):
            typer.echo("verifying with no codec, clipping or noise, since plain PyTorch has none")
        with Progress() as progress:
            folder = launch(chosen, "verify", Path(scratch), attach, progress)
            exit_unless_finished(folder.summary)
            progress.notice("training the same rounds in plain PyTorch")
            verdict = compare(folder.path, chosen)
    typer.echo("\nlargest difference from plain PyTorch")
    compared = {"weights": verdict.weights, "buffers": verdict.buffers}
    compared |= {"accuracy": verdict.accuracy} if verdict.accuracy else {}
    for label, found in compared.items():
        where = f", in {found.where}" if found and found.size else ""
        typer.echo(f"  {label:8}  {f'{found.size:.2g}' if found else 'there are none'}{where}")
    if not verdict.within(tolerance):
        fail(f"the models differ by more than {tolerance:g}")
    if not verdict.change:
        fail("no weight changed in these rounds, so they prove nothing")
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
    """Measure each block of a model: FLOPs, time, output, weights, memory and energy."""
    with plain_errors(), redirect_stdout(sys.stderr):  # a model may print as it is built
        measured, scenario, caption = measure(model, settings or [], shape, classes)
    if as_json:
        typer.echo(measured.model_dump_json(indent=2, exclude_none=True))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(caption, table(measured))
    console.print(*stage_table(measured, scenario))
    for group in measured.tied:
        typer.echo(f"blocks {list(group)} share weights, so they stay on one side of the link")


@app.command(short_help="Show what an edge could learn at each cut.")
def privacy(
    subject: Annotated[
        str, typer.Argument(metavar="[SCENARIO|RUN]", help="A scenario, or a run's folder.")
    ] = "quickstart",
    settings: Settings = None,
    samples: Annotated[int, typer.Option(min=20, max=5000, help="How many to look at.")] = 1000,
    known: Annotated[
        int | None, typer.Option(min=2, help="Labels that the attacker has. By default, half.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default, RUN/privacy or runs/privacy-SCENARIO."),
    ] = None,
) -> None:
    """Picture the smashed data at each cut, and measure what it and the gradients give away.

    A run's folder gives its trained model, and a scenario its initial one.
    """
    with plain_errors():
        chosen = Subject.named(subject, settings or [])
        with Progress() as progress:
            view = look(chosen, samples, known, progress.notice)
        Console(markup=False, emoji=False, highlight=False).print(*tables.told(view), sep="\n")
        beside = chosen.run / "privacy" if chosen.run else None
        folder = out or beside or Path("runs", f"privacy-{Path(subject).stem}")
        folder.mkdir(parents=True, exist_ok=True)
        tables.write_csv(view, folder / "leakage.csv")
        figures.draw(view, folder)
    typer.echo(f"\npictures and numbers are in {folder}")


@app.command(short_help="Measure how faithfully this host emulates.")
def doctor(
    devices: Annotated[int, typer.Option(min=3, max=500, help="The most to try.")] = 32,
    attach: Address = None,
) -> None:
    """Measure the link error, the compute error and how many devices run in real time here."""
    with plain_errors(), Progress() as progress:
        findings = list(examine(devices, attach, progress.notice))
    for check, good, *paragraphs in findings:
        typer.echo(f"\n{check}: {'good' if good else 'poor'}")
        for paragraph in filter(None, paragraphs):
            typer.echo(textwrap.indent(textwrap.fill(paragraph, 78), "  "))
