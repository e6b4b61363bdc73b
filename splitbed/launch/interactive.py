"""A run as the command line gives it: `launch`, with progress, a dashboard and a report."""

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
    """`start` launches the run under the watcher that it is given. Port None is no dashboard."""
    follower, progress = LiveHistory(will_write=report), Progress()
    callbacks: list[Callback] = []
    with ExitStack() as stack:
        if tensorboard:
            callbacks.append(stack.enter_context(TensorBoard()))
        if report or dashboard_port is not None:
            callbacks.append(follower)
        if dashboard_port is not None:
            url = stack.enter_context(dashboard(f"127.0.0.1:{dashboard_port}", follower.showing))
            print(f"dashboard at {url}", flush=True)
        with progress:
            # Last, so that the others have a round even if printing it finds the pipe closed.
            folder = start(CallbackList(*callbacks, progress))
        with suppress(BrokenPipeError):
            progress.conclude(folder)
        if report:
            _write_pages(follower, folder, progress)
    return folder


def _write_pages(follower: LiveHistory, folder: RunFolder, progress: Progress) -> None:
    """The records and the model are safe by now, so a failure here is not the run's."""
    try:
        follower.write_pages()
    except Exception as error:
        print(
            f"warning: the run is saved, but its report is not: {one_line(error)}; "
            f"try again with `splitbed report {folder.path}`",
            file=sys.stderr,
        )
    else:
        with suppress(BrokenPipeError):
            progress.state("report", str(folder.path / REPORT))
