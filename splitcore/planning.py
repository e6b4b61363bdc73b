"""The interface for planners and estimators: what they are given and what they return.

A planner sees a `Situation`: cost arrays, this round's link rates and estimated speeds, but
never the true speeds. Array axes are devices, edges and cuts, in that order, and cover only the
nodes that are present. An "option" is an index on the cuts axis. Arrays are read-only, so copy
one to change it.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from splitcore.arrays import ByRole, Floats, Ints, Mask, read_only
from splitcore.schedule.array_times import ResourceSeconds, Term, resource_seconds, time_table
from splitcore.schedule.memory import edge_bytes
from splitcore.schedule.schemes import Cuts
from splitcore.schedule.steps import Assignment, Plan
from splitcore.seeds import Purpose, generator

__all__ = ["Assignment", "Costs", "Estimates", "Estimator", "Plan", "Planner", "Situation"]


_UNKNOWN = np.zeros((0, 0))


class Estimates(NamedTuple):
    """Estimated speeds of the nodes of one role. Both arrays have shape (nodes,)."""

    flops_per_s: Floats
    counts: Floats
    """The number of observations behind each estimate."""


class Costs(NamedTuple):
    """One round's use of each resource, with weights and codecs. Shape (devices, cuts)."""

    device_flops: Floats
    """Work by the cost model, as is `edge_flops`: seconds = work / speed."""
    edge_flops: Floats
    up_bytes: Floats
    down_bytes: Floats
    transfers: Floats
    """How many times the link's delay is paid."""
    give_bytes: Floats
    """Private blocks that migrate to the edge before training. `take_bytes` is the reverse."""
    take_bytes: Floats
    memory_bytes: Floats = _UNKNOWN
    """The device's peak memory."""
    edge_memory_bytes: Floats = _UNKNOWN
    """What the device adds to its edge's peak, excluding weights that devices share."""
    energy_j: Floats = _UNKNOWN
    """Of the device's own steps, at estimated speed on its best link. NaN without power."""


class MemoryLimits(NamedTuple):
    """Memory limits, infinite where there is none. `device_bytes` has shape (devices,)."""

    device_bytes: Floats
    edge_bytes: float
    shared_bytes: Floats
    """Memory that an edge holds once for all users of a block. Shape (cuts, blocks)."""


class Past(NamedTuple):
    """Each device's last assignment, and the rounds since it took part. Shape (devices,)."""

    edges: Ints
    """An index on the edges axis, or -1 if none. `options` likewise indexes the cuts axis."""
    options: Ints
    waited: Ints


def _cached[T](compute: Callable[[Situation], T]) -> cached_property[T]:
    return cached_property(wraps(compute)(lambda situation: read_only(compute(situation))))


@dataclass(frozen=True)
class Situation:
    """Everything that a planner knows about one round."""

    round: int
    cuts: Sequence[Cuts]
    """The legal choices. () is no split."""
    costs: Costs
    devices: Estimates
    edges: Estimates
    uplink_bps: Floats
    """Shape (devices, edges), as is `downlink_bps`."""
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
    """One-way propagation delay, shape (devices,). None if no link has one."""
    even_airtime: float | None = None
    """If the links share a medium: the fraction of it at which the rates are given."""
    seed: int = 0
    known_past: Past | None = None
    known_doubts: ByRole[Floats] | None = None
    """Read it as `relative_errors`. Checkpoints store this field by name."""
    overlapped: Floats | None = None
    """Costs along each candidate critical path if micro-batches overlap. Read it as `routes`."""
    edge_switch_s: float = 0.0
    known_exchange_s: Floats | None = None
    memory: MemoryLimits | None = None
    """None if no node has a memory limit."""
    battery_j: Floats | None = None
    """Remaining charge, shape (devices,). NaN for a device without a battery."""

    def __post_init__(self) -> None:
        vars(self).update({name: read_only(value) for name, value in vars(self).items()})

    @_cached
    def fits(self) -> Mask:
        """Whether cuts fit the device's memory and an empty edge's. Shape (devices, cuts)."""
        if (limits := self.memory) is None:
            return np.ones(self.costs.device_flops.shape, bool)
        alone = self.costs.edge_memory_bytes + limits.shared_bytes.sum(axis=1)
        fits: Mask = self.costs.memory_bytes <= limits.device_bytes[:, None]
        return fits & (alone <= limits.edge_bytes)

    def edge_memory_bytes(self, devices: Ints, options: Ints) -> float:
        """An edge's peak memory with these devices at these cuts. Requires `memory`."""
        assert self.memory is not None
        own, shared = self.costs.edge_memory_bytes[devices, options], self.memory.shared_bytes
        return edge_bytes(own, shared[options], takes_turns=self.takes_turns)

    @_cached
    def past(self) -> Past:
        nowhere = np.full(len(self.devices.counts), -1)
        return self.known_past or Past(nowhere, nowhere, 0 * nowhere)

    @property
    def relative_errors(self) -> ByRole[Floats]:
        """By node, the relative standard error of its time, if the estimator states one."""
        return self.known_doubts or ByRole(np.zeros(1), np.zeros(1))

    @property
    def exchange_s(self) -> Floats:
        """Seconds for an edge to send its model to its neighbours. Shape (cuts,)."""
        return np.zeros(len(self.cuts)) if self.known_exchange_s is None else self.known_exchange_s

    @_cached
    def routes(self) -> Floats:
        """The first five `Costs` summed along each candidate critical path through the steps.

        Shape (5, paths, devices, cuts). Without micro-batches, one path covers every step.
        """
        return np.array(self.costs[:5])[:, None] if self.overlapped is None else self.overlapped

    @_cached
    def switch_s(self) -> Floats:
        """Seconds that a device loses by changing to an edge. Shape (devices, edges)."""
        last = self.past.edges[:, None]
        return np.where(
            (last >= 0) & (last != np.arange(len(self.capacity))), self.edge_switch_s, 0
        )

    @cached_property
    def option(self) -> Mapping[Cuts, int]:
        """Maps cuts to their index on the cuts axis."""
        return frozendict((cuts, option) for option, cuts in enumerate(self.cuts))

    def foresee(self, plan: Plan) -> tuple[float, Floats, float]:
        """Predicted seconds: the slowest block migration, each planned device's training time
        (in device order), and the slowest exchange between edges.

        Overlap and shares are included. Devices with no stated share divide the rest evenly.
        """
        devices = np.array(sorted(plan), int)
        edges = np.array([plan[d].edge for d in devices], int)
        options = np.array([self.option[plan[d].cuts] for d in devices], int)
        shares = np.array([plan[d].share or 0 for d in devices], float)
        if self.shared:
            uses = self.costs.edge_flops[devices, options] > 0
            left = 1 - np.bincount(edges, shares * uses)
            open_shares = np.bincount(edges, uses & (shares == 0))
            shares = np.where(shares > 0, shares, (left / np.maximum(open_shares, 1))[edges])
            shares = np.where(uses, np.maximum(shares, 1e-100), 1)
        else:
            shares[shares == 0] = 1
        even = self.even_airtime or 1.0
        slowdown = even / np.array([plan[d].airtime or even for d in devices])
        paths = self.resource_seconds(self.routes[:, :, devices, options], devices, edges)
        seconds = (paths.unshared + paths.edge / shares + paths.link * slowdown).max(axis=0)
        for edge in np.unique(edges) if self.takes_turns else ():
            seconds[edges == edge] = seconds[edges == edge].cumsum()
        give, take = (cost[devices, options] for cost in self.costs[5:7])
        amounts = np.array([0 * give, 0 * give, give, take, np.sign(give) + np.sign(take)])
        migration = self.resource_seconds(amounts, devices, edges, switches=False)
        migration_s = (migration.unshared + migration.link * slowdown).max(initial=0.0)
        return migration_s, seconds, self.exchange_s[options].max(initial=0.0)

    def resource_seconds(
        self, amounts: Floats, devices: Ints, edges: Ints | None, *, switches: bool = True
    ) -> ResourceSeconds:
        """Convert `amounts` to seconds, for these devices on these edges.

        Its first axis is device work, edge work, bytes up, bytes down and the number of transfers.
        If `edges` is None, the result gains a last axis over all edges.
        """
        every_edge = edges is None
        rows = (devices, None) if every_edge else (devices,)
        columns = slice(None) if edges is None else edges
        return resource_seconds(
            amounts[..., None] if every_edge else amounts,
            self.devices.flops_per_s[rows],
            self.edges.flops_per_s[columns],
            self.uplink_bps[devices, columns],
            self.downlink_bps[devices, columns],
            None if self.delay_s is None else self.delay_s[rows],
            self.switch_s[devices, columns] if switches else 0.0,
        )

    @cached_property
    def draws(self) -> np.random.Generator:
        """A random generator for planners, determined by the seed and the round."""
        return generator(self.seed, Purpose.PLANNER, self.round)

    def among(self, options: Sequence[int]) -> Situation:
        """The same situation with only some of its cuts."""
        costs = Costs(*(cost[:, options] if cost.size else cost for cost in self.costs))
        new_index = np.full(len(self.cuts) + 1, -1)
        new_index[list(options)] = range(len(options))
        return dataclasses.replace(
            self,
            cuts=tuple(self.cuts[option] for option in options),
            costs=costs,
            known_past=self.past._replace(options=new_index[self.past.options]),
            overlapped=None if self.overlapped is None else self.overlapped[..., options],
            known_exchange_s=self.exchange_s[list(options)],
            memory=self.memory
            and self.memory._replace(shared_bytes=self.memory.shared_bytes[list(options)]),
        )

    @cached_property
    def widest(self) -> int:
        """The option whose two cuts are farthest apart, or the first if options have one cut."""
        widths = [cuts[-1] - cuts[0] if cuts else -1 for cuts in self.cuts]
        return widths.index(max(widths))

    @cached_property
    def moves_blocks(self) -> bool:
        return bool(self.costs.give_bytes.any() or self.costs.take_bytes.any())

    @_cached
    def transfer_s(self) -> Floats:
        """Seconds on the links. Shape (devices, edges, cuts)."""
        return self._time(
            self._link_terms(self.costs.up_bytes, self.costs.down_bytes, self.costs.transfers)
        )

    @_cached
    def handover_s(self) -> Floats:
        """Seconds of block migration to reach these cuts. Shape (devices, edges, cuts)."""
        give, take = self.costs.give_bytes, self.costs.take_bytes
        return self._time(self._link_terms(give, take, np.sign(give) + np.sign(take)))

    @_cached
    def local_s(self) -> Floats:
        """Seconds that no share of the edge shortens. Shape (devices, edges, cuts)."""
        costs = self.costs
        terms = self._link_terms(costs.up_bytes, costs.down_bytes, costs.transfers)
        seconds = self._time([*terms, (costs.device_flops, 1 / self.devices.flops_per_s[:, None])])
        if self.edge_switch_s:
            seconds += self.switch_s[..., None]
        return seconds

    @_cached
    def edge_s(self) -> Floats:
        """Seconds on the edge, with a 100% share. Shape (devices, edges, cuts)."""
        return self._time([(self.costs.edge_flops, 1 / self.edges.flops_per_s[None, :])])

    def seconds(self, sharers: float = 1.0) -> Floats:
        """Total seconds if `sharers` devices divide the edge. Shape (devices, edges, cuts).

        Steps are summed, so with micro-batches this is an upper bound. See `foresee`.
        """
        return self.local_s + (self.edge_s if sharers == 1 else self.edge_s * sharers)

    def _link_terms(self, up_bytes: Floats, down_bytes: Floats, transfers: Floats) -> list[Term]:
        terms = [(up_bytes, 8 / self.uplink_bps), (down_bytes, 8 / self.downlink_bps)]
        return terms if self.delay_s is None else [*terms, (transfers, self.delay_s[:, None])]

    def _time(self, terms: list[Term]) -> Floats:
        return time_table(terms, len(self.capacity))


class Planner(Protocol):
    """Chooses each round's association, cuts and shares."""

    def plan(self, situation: Situation) -> Plan:
        """Assign devices, by their row in the situation, to edges, by their column."""


class Estimator(Protocol):
    """Predicts each node's speed from its context and from earlier measurements."""

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        """Predict each node's speed. Each role's context has shape (nodes, features)."""

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        """Learn from the speeds measured in a round, for the nodes that computed in it."""


@runtime_checkable
class EstimatorWithErrors(Estimator, Protocol):
    """An estimator that also knows its own error."""

    def relative_errors(self) -> ByRole[Floats]:
        """The relative standard error of each node's time, for the last estimate."""
