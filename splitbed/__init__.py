"""A testbed for U-shaped split learning: real tensors, shaped links, measured time.

The imports are lazy, so that the command line starts at once.
"""

lazy from splitbed.api import load, resume, run, sweep
lazy from splitbed.results import Run
lazy from splitbed.sweeps.study import Sweep
lazy from splitcore.errors import SplitbedError
lazy from splitcore.scenario import Scenario

__all__ = ["Run", "Scenario", "SplitbedError", "Sweep", "load", "resume", "run", "sweep"]
