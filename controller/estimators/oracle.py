"""The oracle estimator, for upper bounds and regret."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from splitcore.arrays import ByRole, Floats
from splitcore.planning import Estimates
from splitcore.world.world import World


def true_estimates(world: World, round_number: int) -> ByRole[Estimates]:
    speeds = world.expected_flops_per_s(round_number)
    return ByRole(*(Estimates(each, np.full(len(each), np.inf)) for each in speeds))


@dataclass
class Oracle:
    """Returns each node's true expected speed, without the round's noise."""

    def __post_init__(self) -> None:
        self.world: World

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        return true_estimates(self.world, round_number)

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        pass

    def state_dict(self) -> None:
        """The oracle has no state to save; the world is rebuilt on resume."""

    def load_state_dict(self, state: None) -> None:
        pass
