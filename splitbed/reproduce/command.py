"""Runs a paper's reproduction, and writes and tabulates its findings."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.table import Table

from splitbed.reproduce import sd_hfsl, u_psl
from splitbed.reproduce.findings import Findings
from splitbed.reproduce.publishing import publish
from splitbed.sweeps.lock import lock_folder
from splitcore.errors import SplitbedError, unknown
from splitcore.runtime.process import ONE_THREAD
lazy from splitbed.reproduce import sd_hfsl_training, u_psl_training

PRESETS = {"sd-hfsl": "sd-hfsl-paper", "sd-hfsl-second": "sd-hfsl-second", "u-psl": "u-psl-paper"}
_MARK = ".splitbed-reproduce"


@contextmanager
def folder_for(paper: str, out: Path | None) -> Iterator[Path]:
    if paper not in PRESETS:
        raise SplitbedError(unknown("paper", paper, PRESETS))
    os.environ.update(ONE_THREAD)
    with lock_folder(folder := out or Path("runs", f"reproduce-{paper}"), _MARK, paper):
        yield folder


def simulated(paper: str, settings: Sequence[str], trials: int, folder: Path) -> Findings:
    """Reproduce the figures that need only the simulated clock."""
    module = u_psl if paper == "u-psl" else sd_hfsl
    return _publish(
        module.reproduce(PRESETS[paper], settings, trials, folder), settings, folder, "claims"
    )


def trained(
    paper: str, settings: Sequence[str], full: bool, data: Path | None, folder: Path
) -> Findings:
    """Reproduce the accuracy figures, which need real training."""
    if data is not None and not data.is_dir():
        raise SplitbedError(f"--data {data}: there is no such folder")
    module = u_psl_training if paper == "u-psl" else sd_hfsl_training
    findings = module.reproduce(PRESETS[paper], settings, full, data, folder)
    return _publish(findings, settings, folder, "claims-training")


def _publish(findings: Findings, settings: Sequence[str], folder: Path, name: str) -> Findings:
    if settings:
        findings.method.append(f"Changed from the paper by: {', '.join(settings)}.")
    publish(findings, folder, name)
    return findings


def table(findings: Findings) -> Table:
    shown = Table("source", "claim", "measured", "verdict", box=box.SIMPLE_HEAD, leading=1)
    for claim in findings.claims:
        shown.add_row(*claim)
    return shown
