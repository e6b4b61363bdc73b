"""The estimator that is told each node's expected speed. Not even it knows the round's noise."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from splitcore.planning import Estimates
from splitcore.world import ByRole, Floats, World


@dataclass
class Oracle:
    def __post_init__(self) -> None:
        self.world: World

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        speeds = self.world.expected_flops_per_s(round_number)
        return ByRole(*(Estimates(each, np.full(len(each), np.inf)) for each in speeds))

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        pass
