"""SD-HFSL's UCB baseline: an optimistic mean for each node, blind to context."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from controller.estimators.hypercube import Hypercube
from splitcore.arrays import ByRole, Floats
from splitcore.config.fields import Amount
from splitcore.planning import Estimates


@dataclass
class Ucb:
    """speed = mean * (1 + optimism * sqrt(2 ln(round) / count))."""

    optimism: Amount = 1.0
    """The factor on UCB1's bonus, which is relative to the node's mean."""

    def __post_init__(self) -> None:
        self._means = Hypercube(bins=1)

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        bonus = self.optimism * math.sqrt(2 * math.log(round_number))
        return ByRole(
            *(
                Estimates(means * (1 + bonus / np.sqrt(np.maximum(counts, 1))), counts)
                for means, counts in self._means.estimate(round_number, context)
            )
        )

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        self._means.observe(context, flops_per_s)

    def state_dict(self) -> dict[str, Any]:
        return self._means.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._means.load_state_dict(state)
