"""`splitbed verify`: compare a few rounds of training with plain PyTorch."""

from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer

from splitbed.cli.app import (
    Address,
    ScenarioName,
    Settings,
    app,
    exit_on_error,
    exit_unless_finished,
    fail,
)
lazy from splitbed.display.progress import Progress
lazy from splitbed.launch.launch import launch
lazy from splitbed.scenarios.load import read_scenario
lazy from splitbed.verify.compare import compare


@app.command(short_help="Compare a scenario's training with plain PyTorch.")
def verify(
    scenario: ScenarioName = "quickstart",
    settings: Settings = None,
    rounds: Annotated[int, typer.Option(min=1, help="How many rounds to train.")] = 3,
    tolerance: Annotated[float, typer.Option(min=0, help="Largest difference allowed.")] = 1e-5,
    attach: Address = None,
) -> None:
    """Train a few rounds through the services and in plain PyTorch, and compare the models."""
    with exit_on_error(), TemporaryDirectory(prefix="splitbed-") as scratch:
        config = read_scenario(scenario, settings or [])
        if config.model_is_profile:
            fail("model: a profile has no weights to verify")
        changes = [f"rounds={rounds}", f"train.eval_every={rounds}"]
        changes += ["clock=virtual"] if config.clock == "simulated" else []
        changes += ["codec=fp32", "privacy.noise=0"]
        changes += ["privacy.clip_activations=none", "privacy.clip_gradients=none"]
        original, config = config, read_scenario(scenario, [*(settings or []), *changes])
        if (original.codec.by_tensor_kind, original.privacy) != (
            config.codec.by_tensor_kind,
            config.privacy,
        ):
            typer.echo("verifying with no codec, clipping or noise, since plain PyTorch has none")
        with Progress() as progress:
            folder = launch(config, "verify", Path(scratch), attach, progress)
            exit_unless_finished(folder.summary)
            progress.notice("training the same rounds in plain PyTorch")
            verdict = compare(folder.path, config)
    typer.echo("\nlargest difference from plain PyTorch")
    compared = {"weights": verdict.weights, "buffers": verdict.buffers}
    compared |= {"accuracy": verdict.accuracy} if verdict.accuracy else {}
    for label, difference in compared.items():
        where = f", in {difference.where}" if difference and difference.size else ""
        typer.echo(
            f"  {label:8}  {f'{difference.size:.2g}' if difference else 'there are none'}{where}"
        )
    if not verdict.within(tolerance):
        fail(f"the models differ by more than {tolerance:g}")
    if not verdict.change:
        fail("no weight changed in these rounds, so they prove nothing")
    typer.echo(f"equal within {tolerance:g}, after weights moved by up to {verdict.change:.2g}")
