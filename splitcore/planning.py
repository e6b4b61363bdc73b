"""What planners and estimators are given, and what they must return.

A planner sees a `Situation`: ready-made cost arrays, this round's link rates and the estimator's
beliefs. It never sees the world. Array axes are devices, edges and cuts, in that order, and cover
only the nodes that are present.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from splitcore.arrays import ByRole, Floats, Ints
from splitcore.schemes import Cuts
from splitcore.seeds import Purpose, generator
from splitcore.steps import Assignment, Plan

__all__ = ["Assignment", "Costs", "Estimates", "Estimator", "Plan", "Planner", "Situation"]


_Term = tuple[Floats, Floats]
"""Amounts by device and cuts, and the seconds that a unit takes by device and edge."""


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
    transfers: Floats
    """How many times the link's delay is paid."""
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
    delay_s: Floats | None = None
    """One way, by device, if any link has one."""
    even_airtime: float | None = None
    """If the links share a medium: the fraction of it at which the rates are given."""
    seed: int = 0

    @cached_property
    def draws(self) -> np.random.Generator:
        """For a planner that chooses at random. It is the same for a seed and a round."""
        return generator(self.seed, Purpose.PLANNER, self.round)

    def among(self, options: Sequence[int]) -> "Situation":
        """The same situation with only some of its cuts."""
        costs = Costs(*(each[:, options] for each in self.costs))
        return dataclasses.replace(
            self, cuts=[self.cuts[option] for option in options], costs=costs
        )

    @cached_property
    def widest(self) -> int:
        """The option that leaves the most blocks to the edge: (1, L-1) unless weights are tied."""
        widths = [cuts[-1] - cuts[0] if cuts else -1 for cuts in self.cuts]
        return widths.index(max(widths))

    @cached_property
    def moves_blocks(self) -> bool:
        return bool(self.costs.give_bytes.any() or self.costs.take_bytes.any())

    @cached_property
    def transfer_s(self) -> Floats:
        """Time on the links, by device, edge and cuts."""
        return self._time(
            self._link_terms(self.costs.up_bytes, self.costs.down_bytes, self.costs.transfers)
        )

    @cached_property
    def handover_s(self) -> Floats:
        """The one-off time to move to these cuts, by device, edge and cuts."""
        give, take = self.costs.give_bytes, self.costs.take_bytes
        return self._time(self._link_terms(give, take, np.sign(give) + np.sign(take)))

    @cached_property
    def local_s(self) -> Floats:
        """All of a device's time that no share of the edge shortens, by device, edge and cuts."""
        costs = self.costs
        terms = self._link_terms(costs.up_bytes, costs.down_bytes, costs.transfers)
        return self._time([*terms, (costs.device_flops, 1 / self.devices.flops_per_s[:, None])])

    @cached_property
    def edge_s(self) -> Floats:
        """Time on the edge with all of its speed, by device, edge and cuts."""
        return self._time([(self.costs.edge_flops, 1 / self.edges.flops_per_s[None, :])])

    def seconds(self, sharers: float = 1.0) -> Floats:
        """A device's whole time if that many divide the edge's speed, by device, edge and cuts."""
        return self.local_s + (self.edge_s if sharers == 1 else self.edge_s * sharers)

    def _link_terms(self, up_bytes: Floats, down_bytes: Floats, transfers: Floats) -> list[_Term]:
        terms = [(up_bytes, 8 / self.uplink_bps), (down_bytes, 8 / self.downlink_bps)]
        return terms if self.delay_s is None else [*terms, (transfers, self.delay_s[:, None])]

    def _time(self, terms: list[_Term]) -> Floats:
        """The sum of amounts times their prices. In memory the cuts lie outermost, since planners
        mostly reduce over them or take one."""
        (amounts, prices), *others = terms
        total = np.empty((len(self.cuts), *self.uplink_bps.shape))
        np.multiply(amounts.T[:, :, None], prices, out=total)
        for amounts, prices in others:
            total += amounts.T[:, :, None] * prices
        return total.transpose(1, 2, 0)


class Planner(Protocol):
    def plan(self, situation: Situation) -> Plan:
        """Assign devices, by their row in the situation, to edges, by their column."""


class Estimator(Protocol):
    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        """Say how fast each node will be, given a row of observed context for each."""

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        """Learn from the speeds measured in a round, for the nodes that computed in it."""
