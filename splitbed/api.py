"""The Python API: run, resume, load and sweep. See docs/python.md.

This module runs in the user's process, where their own `controller.py` would shadow our package of
that name. So it must not import a service; the services run in separate processes.
"""

import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from splitbed.launch.callbacks import Callback
from splitbed.results.run import Run
from splitbed.scenarios.from_python import Source, as_settings, name_of, scenario_from
from splitcore.errors import SplitbedError
from splitcore.runtime.interrupt import Interrupted
lazy from splitbed.launch import resumption
lazy from splitbed.launch.interactive import run_interactively
lazy from splitbed.launch.launch import launch
lazy from splitbed.report import write_pages
lazy from splitbed.results.writer import RunFolder
lazy from splitbed.sweeps.sweep import Sweep, run_sweep

PathArg = str | os.PathLike[str]


def run(
    scenario: Source = "quickstart",
    changes: Mapping[str, Any] | None = None,
    *,
    out: PathArg | None = None,
    attach: str | None = None,
    quiet: bool = False,
) -> Run:
    """Train a preset, a file, a dict or a Scenario, with changes such as {"train.lr": 0.05}."""
    with _library_errors():
        config = scenario_from(scenario, as_settings(changes))
        return _execute(partial(launch, config, name_of(scenario), _path(out), attach), quiet)


def resume(folder: PathArg, *, attach: str | None = None, quiet: bool = False) -> Run:
    """Continue a stopped run from its last checkpoint."""
    with _library_errors():
        return _execute(partial(resumption.resume, Path(folder).expanduser(), attach), quiet)


def load(folder: PathArg) -> Run:
    """Open a run's folder."""
    return Run(Path(folder).expanduser())


def sweep(
    scenario: Source = "quickstart",
    vary: Mapping[str, Iterable[Any]] | None = None,
    changes: Mapping[str, Any] | None = None,
    *,
    seeds: int = 5,
    baselines: bool = False,
    target: float | None = None,
    jobs: int | None = None,
    out: PathArg | None = None,
) -> Sweep:
    """Run each combination of values, such as {"devices.count": [10, 20]}, on the same seeds."""

    with _library_errors():
        settings = as_settings(changes)
        return run_sweep(scenario, vary or {}, settings, seeds, baselines, target, jobs, _path(out))


def _execute(start: Callable[[Callback], RunFolder], quiet: bool) -> Run:
    """Call `start`, write the report, and raise if the run failed or was interrupted."""
    if quiet:
        write_pages((folder := start(Callback())).path)
    else:
        folder = run_interactively(start, dashboard_port=0, report=True, tensorboard=False)
    if folder.summary["status"] == "failed":
        raise SplitbedError(folder.summary["error"])
    if folder.summary["status"] == "interrupted":
        raise KeyboardInterrupt(f"the rounds so far are in {folder.path}")
    return Run(folder.path)


def _path(path: PathArg | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


@contextmanager
def _library_errors() -> Iterator[None]:
    """Raise user errors without splitbed's traceback, and interruptions as KeyboardInterrupt.

    Also refuses to start a run from a user's file while a node is importing that file.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("splitbed_user_"):
            raise SplitbedError(
                f"{frame.f_code.co_filename} starts a run whenever a node loads it; "
                "put that call under `if __name__ == '__main__':`"
            )
    try:
        yield
    except SplitbedError as error:
        raise SplitbedError(str(error)) from None
    except Interrupted:
        raise KeyboardInterrupt from None
