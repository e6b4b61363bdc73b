"""The estimator that is told each node's expected speed. Not even it knows the round's noise."""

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
    def __post_init__(self) -> None:
        self.world: World

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        return true_estimates(self.world, round_number)

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        pass

    def state_dict(self) -> None:
        """It learns nothing, and the world is no part of a checkpoint."""

    def load_state_dict(self, state: None) -> None:
        pass
