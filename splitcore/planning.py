"""What planners and estimators are given, and what they must return.

A planner sees a `Situation`: ready-made cost arrays, this round's link rates and the estimator's
beliefs. It never sees the world. Array axes are devices, edges and cuts, in that order, and cover
only the nodes that are present.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from splitcore.schemes import Cuts
from splitcore.steps import Assignment, Plan
from splitcore.world import ByRole, Floats, Ints

__all__ = ["Assignment", "Costs", "Estimates", "Estimator", "Plan", "Planner", "Situation"]


class Estimates(NamedTuple):
    """For each node of one role."""

    flops_per_s: Floats
    counts: Floats
    """How many observations stand behind each estimate."""


class Costs(NamedTuple):
    """What one round asks of each resource, by device and cuts."""

    device_flops: Floats
    edge_flops: Floats
    up_bytes: Floats
    down_bytes: Floats
    give_bytes: Floats
    """Private blocks to send up, and to take down, before training can start at these cuts."""
    take_bytes: Floats


@dataclass(frozen=True)
class Situation:
    round: int
    cuts: Sequence[Cuts]
    """The legal choices. () is no split."""
    costs: Costs
    devices: Estimates
    edges: Estimates
    uplink_bps: Floats
    """By device and edge, as is the downlink."""
    downlink_bps: Floats
    capacity: Ints
    """The most devices that each edge takes."""
    shared: bool
    """Whether an edge's devices divide its speed, or each has all of it."""
    deadline_s: float
    """Infinite when there is none."""
    takes_turns: bool = False
    """Whether an edge's devices go one after another, so that their times add up."""

    @cached_property
    def widest(self) -> int:
        """The option that leaves the most blocks to the edge: (1, L-1) unless weights are tied."""
        widths = [cuts[-1] - cuts[0] if cuts else -1 for cuts in self.cuts]
        return widths.index(max(widths))

    @cached_property
    def transfer_s(self) -> Floats:
        """Time on the links, by device, edge and cuts."""
        return self._link_s(self.costs.up_bytes, self.costs.down_bytes)

    @cached_property
    def handover_s(self) -> Floats:
        """The one-off time to move to these cuts, by device, edge and cuts."""
        return self._link_s(self.costs.give_bytes, self.costs.take_bytes)

    @cached_property
    def local_s(self) -> Floats:
        """All of a device's time that no share of the edge shortens, by device, edge and cuts."""
        compute_s = self.costs.device_flops / self.devices.flops_per_s[:, None]
        return self.transfer_s + compute_s[:, None, :]

    @cached_property
    def edge_s(self) -> Floats:
        """Time on the edge with all of its speed, by device, edge and cuts."""
        return self.costs.edge_flops[:, None, :] / self.edges.flops_per_s[None, :, None]

    def _link_s(self, up_bytes: Floats, down_bytes: Floats) -> Floats:
        up = up_bytes[:, None, :] * (8 / self.uplink_bps)[:, :, None]
        total: Floats = np.add(up, down_bytes[:, None, :] * (8 / self.downlink_bps)[:, :, None])
        return total


class Planner(Protocol):
    def plan(self, situation: Situation) -> Plan:
        """Assign devices, by their row in the situation, to edges, by their column."""


class Estimator(Protocol):
    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        """Say how fast each node will be, given a row of observed context for each."""

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        """Learn from the speeds measured in a round, for the nodes that computed in it."""
