"""Planners: from a Situation to each device's edge, cuts and share.

A built-in is a dataclass whose fields are its options in a scenario.
"""

from controller.planners.alternating import Alternating
from controller.planners.fixed import Fixed
from controller.planners.lscra import Lscra

PLANNERS: dict[str, type] = {"alternating": Alternating, "fixed": Fixed, "lscra": Lscra}
