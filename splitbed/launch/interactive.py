"""A run from the command line: `launch`, plus progress lines, a dashboard and a report."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from splitbed.dashboard import dashboard
from splitbed.display.progress import Progress
from splitbed.launch.callbacks import Callback, CallbackList
from splitbed.report import REPORT
from splitbed.report.live import LiveHistory
from splitbed.report.tensorboard import TensorBoard
from splitbed.results.writer import RunFolder
from splitcore.errors import one_line


def run_interactively(
    start: Callable[[Callback], RunFolder],
    dashboard_port: int | None,
    report: bool,
    tensorboard: bool,
) -> RunFolder:
    """`start` launches the run with the callback that it is given. Port None means no dashboard."""
    history, progress = LiveHistory(will_write=report), Progress()
    callbacks: list[Callback] = []
    with ExitStack() as stack:
        if tensorboard:
            callbacks.append(stack.enter_context(TensorBoard()))
        if report or dashboard_port is not None:
            callbacks.append(history)
        if dashboard_port is not None:
            url = stack.enter_context(dashboard(f"127.0.0.1:{dashboard_port}", history.snapshot))
            print(f"dashboard at {url}", flush=True)
        with progress:
            # Progress is last, so the others get each round even if printing hits a closed pipe.
            folder = start(CallbackList(*callbacks, progress))
        with suppress(BrokenPipeError):
            progress.conclude(folder)
        if report:
            _write_pages(history, folder, progress)
    return folder


def _write_pages(history: LiveHistory, folder: RunFolder, progress: Progress) -> None:
    """Write the report. The records and the model are saved by now, so a failure only warns."""
    try:
        history.write_pages()
    except Exception as error:
        print(
            f"warning: the run is saved, but its report is not: {one_line(error)}; "
            f"try again with `splitbed report {folder.path}`",
            file=sys.stderr,
        )
    else:
        with suppress(BrokenPipeError):
            progress.state("report", str(folder.path / REPORT))
