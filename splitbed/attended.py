"""A run as the command line gives it: `launch`, with progress, a dashboard and a report."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from splitbed.dashboard import dashboard
from splitbed.progress import Progress
from splitbed.report import REPORT
from splitbed.report.following import Follower
from splitbed.report.tensorboard import TensorBoard
from splitbed.run_folder import RunFolder
from splitbed.watcher import Watcher, Watchers
from splitcore.errors import one_line


def attend(
    start: Callable[[Watcher], RunFolder],
    dashboard_port: int | None,
    report: bool,
    tensorboard: bool,
) -> RunFolder:
    """`start` launches the run under the watcher that it is given. Port None is no dashboard."""
    follower, progress = Follower(will_write=report), Progress()
    watchers: list[Watcher] = []
    with ExitStack() as stack:
        if tensorboard:
            watchers.append(stack.enter_context(TensorBoard()))
        if report or dashboard_port is not None:
            watchers.append(follower)
        if dashboard_port is not None:
            url = stack.enter_context(dashboard(f"127.0.0.1:{dashboard_port}", follower.showing))
            print(f"dashboard at {url}", flush=True)
        with progress:
            # Last, so that the others have a round even if printing it finds the pipe closed.
            folder = start(Watchers(*watchers, progress))
        with suppress(BrokenPipeError):
            progress.conclude(folder)
        if report:
            _write_pages(follower, folder, progress)
    return folder


def _write_pages(follower: Follower, folder: RunFolder, progress: Progress) -> None:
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
