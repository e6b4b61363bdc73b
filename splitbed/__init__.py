"""A testbed for U-shaped split learning: real tensors, shaped links, measured time.

Each name is imported when it is first used, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from splitbed.api import load, resume, run, sweep
    from splitbed.results import Run
    from splitbed.sweeps.study import Sweep
    from splitcore.errors import SplitbedError
    from splitcore.scenario import Scenario

__all__ = ["Run", "Scenario", "SplitbedError", "Sweep", "load", "resume", "run", "sweep"]

_HOMES = {
    "Run": "splitbed.results",
    "Scenario": "splitcore.scenario",
    "SplitbedError": "splitcore.errors",
    "Sweep": "splitbed.sweeps.study",
} | dict.fromkeys(("load", "resume", "run", "sweep"), "splitbed.api")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'splitbed' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
