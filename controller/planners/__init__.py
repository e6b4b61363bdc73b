"""Planners: from a Situation to each device's edge, cuts and share.

A built-in is a dataclass whose fields are its options in a scenario.
"""

from controller.planners.baselines import Greedy, Local, Random
from controller.planners.fixed import Fixed
from controller.planners.joint import Joint
from controller.planners.lscra import Even, EvenSecond, Lscra
from controller.planners.sd_hfsl import Alternating, Matching

PLANNERS: dict[str, type] = {
    "joint": Joint,
    "alternating": Alternating,
    "matching": Matching,
    "greedy": Greedy,
    "random": Random,
    "local": Local,
    "lscra": Lscra,
    "even": Even,
    "even-second": EvenSecond,
    "fixed": Fixed,
}
