"""Estimators: from observed context and measured speeds to the speed that each node will have.

A built-in is a dataclass whose fields are its options in a scenario.
"""

from controller.estimators.adaptive import Adaptive
from controller.estimators.hypercube import Hypercube
from controller.estimators.oracle import Oracle
from controller.estimators.ucb import Ucb

ESTIMATORS: dict[str, type] = {
    "adaptive": Adaptive,
    "hypercube": Hypercube,
    "oracle": Oracle,
    "ucb": Ucb,
}
