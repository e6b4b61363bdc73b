"""`splitbed calibrate`: measure this machine and write a hardware file."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer
lazy import torch

from splitbed.cli.app import app, exit_on_error, fail
lazy from splitbed.calibrate import measure
lazy from splitbed.display import formatting
lazy from splitbed.display.progress import Progress
lazy from splitcore.runtime.atomic_write import replace


@app.command(short_help="Measure this machine, and write a hardware file.")
def calibrate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Its stem names the hardware.")] = Path(
        "hardware.json"
    ),
    processor: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default, as many as PyTorch takes.")
    ] = None,
) -> None:
    """Time each kind of operator here, and check the fit on whole models. Keep the machine idle."""
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", processor):
        fail(f"--processor is cpu, cuda or cuda:N, not {processor!r}")
    if out.exists():
        fail(f"{out} already exists; choose another --out")
    if not (out.suffix and out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        fail(f"cannot write {out}; name a file such as board.json, in a folder of yours")
    if threads:
        torch.set_num_threads(threads)
    with exit_on_error():
        with Progress() as progress:
            hardware, checks = measure.calibrate(out.stem, processor, progress.notice)
        replace(out, hardware.to_text().encode())

    typer.echo(f"\n{'not in the fit':<20}{'batch':>6}{'measured':>12}{'predicted':>12}{'error':>8}")
    for check in checks:
        times = (f"{formatting.duration(s):>12}" for s in (check.measured_s, check.predicted_s))
        typer.echo(f"{check.name:<20}{check.batch_size:>6}{''.join(times)}{check.error:>+8.0%}")
    median, worst = hardware.validation.median_error, hardware.validation.worst_error
    typer.echo(f"\nprediction error: {median:.0%} at the median, {worst:.0%} at worst")
    typer.echo(f"speed on the reference workload: {formatting.quantity(hardware.speed, 'FLOP/s')}")
    typer.echo(f"wrote {out}; to use it, give a group of devices `hardware: {out}`")
