"""A device's energy: power times time in each of its states. See docs/costs.md."""

from collections.abc import Sequence

import numpy as np

from splitcore.arrays import Floats
from splitcore.config.scenario import Scenario

STATES = "compute", "send", "receive", "idle"


def power_w(scenario: Scenario) -> Floats:
    """Watts, shape (states, devices). NaN for a device that states no power."""
    powers = (group.full_power for group in scenario.devices)
    rows = [[getattr(power, state) if power else np.nan for state in STATES] for power in powers]
    return np.repeat(rows, [group.count for group in scenario.devices], axis=0).T


def energy_j(power: Floats, busy_s: Sequence[Floats], total_s: Floats | float) -> Floats:
    """E = P_idle * total_s + sum((P_state - P_idle) * busy_s) over compute, send and receive.

    The first axis of `power` is `STATES`. States that overlap count the idle power once.
    """
    *active, idle = power
    above_idle = ((watts - idle) * seconds for watts, seconds in zip(active, busy_s, strict=True))
    total: Floats = sum(above_idle, idle * total_s)
    return total
