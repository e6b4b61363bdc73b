"""A testbed for U-shaped split learning: real tensors, shaped links, measured time.

The imports are lazy, so that the command line starts at once.
"""

lazy from splitbed.api import load, resume, run, sweep
lazy from splitbed.results.run import Run
lazy from splitbed.sweeps.sweep import Sweep
lazy from splitcore.config.scenario import Scenario
lazy from splitcore.errors import SplitbedError

__all__ = ["Run", "Scenario", "SplitbedError", "Sweep", "load", "resume", "run", "sweep"]
