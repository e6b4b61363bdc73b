"""The true speeds and link rates, drawn from the seed and the same whichever planner runs.

Each node draws a base speed and base rates once. Contexts follow each other, and each reduces those
by a fraction that the node draws from the context's range. Noise then varies every round. The
controller may observe which context holds, but not what it does to a node, nor any slow-down.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from splitcore.arrays import ByRole, Floats
from splitcore.config.fields import Range
from splitcore.config.scenario import Scenario
from splitcore.config.world import Context, LinkSetting, TraceFile, UplinkMultiple
from splitcore.ids import NodeId, Role
from splitcore.seeds import Purpose, generator
from splitcore.world.links import BandwidthTrace, LinkDynamics, LinkMap
from splitcore.world.radio import Channel
from splitcore.world.topology import Topology

_UPLINK, _DOWNLINK, _DELAY, _STAGGER, _RESHUFFLE = range(2, 7)
"""Parts of a seed's address. 0 and 1 are the values of `Role`."""


@dataclass(frozen=True)
class Conditions:
    """The speeds and link rates during one round."""

    flops_per_s: ByRole[Floats]
    """Shapes (devices,) and (edges,)."""
    uplink_bps: Floats
    """Shape (devices, edges), as is `downlink_bps`. A traced link has its mean rate here."""
    downlink_bps: Floats


class World:
    """Gives the conditions of any round, as a function of the scenario and its seed."""

    def __init__(self, scenario: Scenario, traces: Mapping[TraceFile, BandwidthTrace]) -> None:
        self.topology, self.traces = Topology(scenario), traces
        self._seed, self._settings = scenario.seed, scenario.world
        groups, edges = scenario.device_groups(), scenario.edges
        self._shape = len(groups), edges.count
        self._channel = Channel(scenario, radio) if (radio := scenario.world.radio) else None
        self._sequence = [0]
        self.slowed: Mapping[NodeId, float] = {}
        """By node: the factor by which a `slow` fault now divides its speed."""

        speeds = (
            [g.speeds for g in scenario.devices for _ in range(g.count)],
            [edges.speeds] * edges.count,
        )
        self._speeds = [
            ByRole(*(self._speeds_in(index, context, role, speeds[role]) for role in Role))
            for index, context in enumerate(self._settings.contexts)
        ]
        self._link_shares = [
            1 - self._draw([context.link_load] * len(groups), Purpose.CONTEXT, index, _UPLINK)
            for index, context in enumerate(self._settings.contexts)
        ]
        self._observed = [self._observe(context) for context in self._settings.contexts]

        links = {"up": [group.uplink for group in groups], "down": [g.downlink for g in groups]}
        self._stated = [
            self._draw([self._stated_span(link) for link in each], Purpose.NODE, kind)[:, None]
            for kind, each in enumerate(links.values(), _UPLINK)
        ]
        self._by_radio = [np.array([[link == "radio"] for link in each]) for each in links.values()]
        self._is_multiple = np.array([[isinstance(link, UplinkMultiple)] for link in links["down"]])
        self.delay_s = self._draw([group.delay for group in groups], Purpose.NODE, _DELAY)
        self._link_dynamics = self._initial_link_dynamics(links)

    def context_index(self, round_number: int) -> int:
        period = (round_number - 1) // self._settings.context_rounds
        if (transitions := self._settings.transitions) is None:
            return period % len(self._speeds)
        while len(self._sequence) <= period:
            draw = generator(self._seed, Purpose.CONTEXT_SEQUENCE, len(self._sequence)).random()
            chances = np.cumsum(transitions[self._sequence[-1]])
            self._sequence.append(int(np.searchsorted(chances, draw * chances[-1], "right")))
        return self._sequence[period]

    def context(self, round_number: int) -> ByRole[Floats]:
        """What the controller observes: (workload, radio state) in 0..1, shape (nodes, 2)."""
        return self._observed[self.context_index(round_number)]

    def expected_flops_per_s(self, round_number: int) -> ByRole[Floats]:
        """Each node's speed in this round, before noise."""
        speeds = self._speeds[self.context_index(round_number)]
        if self.slowed:
            speeds = ByRole(speeds.devices.copy(), speeds.edges.copy())
            for (role, number), factor in self.slowed.items():
                speeds[role][number] /= factor
        if not self._settings.slowdowns.chance:
            return speeds
        return ByRole(*(speeds[role] / self._slowness(round_number, role) for role in Role))

    def peak_flops_per_s(self) -> ByRole[Floats]:
        """The highest speed that each node reaches in any round."""
        swing = 1 + self._settings.speed_noise
        devices, edges = (np.max(each, axis=0) for each in zip(*self._speeds, strict=True))
        return ByRole(np.multiply(swing, devices), np.multiply(swing, edges))

    def conditions(self, round_number: int) -> Conditions:
        def varied(expected: Floats, kind: int, low: float, high: float) -> Floats:
            if low == high:
                return expected
            draws = generator(self._seed, Purpose.NOISE, round_number, kind)
            return expected * draws.uniform(low, high, len(expected))

        index, swing = self.context_index(round_number), self._settings.speed_noise
        expected = self.expected_flops_per_s(round_number)
        speeds = ByRole(*(varied(expected[role], role, 1 - swing, 1 + swing) for role in Role))
        up, down = self._stated
        if self._channel is not None:
            shannon = self._channel.rates(round_number, self._settings.contexts[index].extra_loss)
            up, down = (
                np.where(by_radio, rates, np.minimum(stated, rates))
                for by_radio, stated, rates in zip(
                    self._by_radio, self._stated, shannon, strict=True
                )
            )
        down = np.where(self._is_multiple, up * self._stated[1], down)
        # A stated rate is a ceiling, so noise only lowers it.
        up, down = (
            rates
            * varied(self._link_shares[index], kind, 1 - self._settings.link_noise, 1)[:, None]
            for kind, rates in ((_UPLINK, up), (_DOWNLINK, down))
        )
        if self._channel is None:
            up, down = np.broadcast_to(up, self._shape), np.broadcast_to(down, self._shape)
        return Conditions(speeds, up, down)

    def link_dynamics(self, time_s: float) -> LinkMap:
        """The links' delays and trace positions for a round that starts at this emulated time."""
        return {link: dynamics.later(time_s) for link, dynamics in self._link_dynamics.items()}

    def _speeds_in(
        self, index: int, context: Context, role: Role, spans: Sequence[Range]
    ) -> Floats:
        low, high = np.array(spans, dtype=np.float64).T
        base = self._draw(spans, Purpose.NODE, role)
        if mix := self._settings.reshuffle:
            base += mix * (self._draw(spans, Purpose.CONTEXT, index, _RESHUFFLE, role) - base)
        base -= (1 - context.headroom) * (base - low)
        load = context.edge_load if role is Role.EDGE else context.device_load
        speeds: Floats = base * (1 - self._draw([load] * len(high), Purpose.CONTEXT, index, role))
        return speeds

    def _observe(self, context: Context) -> ByRole[Floats]:
        radio = 1 - (1 - sum(context.link_load) / 2) * 10 ** (-context.extra_loss / 10)
        return ByRole(
            *(
                np.broadcast_to((1 - (1 - sum(load) / 2) * context.headroom, radio), (count, 2))
                for load, count in zip(
                    (context.device_load, context.edge_load), self._shape, strict=True
                )
            )
        )

    def _slowness(self, round_number: int, role: Role) -> Floats:
        """Each node's slow-down factor in this round, or 1.

        A node's rounds are grouped into periods, at an offset of its own. Each period is slow by
        chance.
        """
        settings, count = self._settings.slowdowns, self._shape[role]
        offsets = generator(self._seed, Purpose.SLOWDOWN, role).integers(
            settings.rounds, size=count
        )
        period, within = divmod(round_number - 1, settings.rounds)
        this, following = (
            generator(self._seed, Purpose.SLOWDOWN, role, each).random(count)
            for each in (period, period + 1)
        )
        draws = np.where(within + offsets < settings.rounds, this, following)
        return np.where(draws < settings.chance, settings.factor, 1.0)

    def _stated_span(self, link: LinkSetting) -> Range:
        if isinstance(link, TraceFile):
            return Range(self.traces[link].mean_bps, self.traces[link].mean_bps)
        if isinstance(link, UplinkMultiple):
            return link.times_uplink
        return link if isinstance(link, Range) else Range(0, 0)

    def _initial_link_dynamics(self, links: Mapping[str, Sequence[LinkSetting]]) -> LinkMap:
        staggers = generator(self._seed, Purpose.NODE, _STAGGER).random(self._shape[0]).tolist()
        link_dynamics = {}
        for direction, each in links.items():
            for device, (link, delay_s) in enumerate(zip(each, self.delay_s.tolist(), strict=True)):
                link = links["up"][device] if isinstance(link, UplinkMultiple) else link
                if isinstance(link, TraceFile):
                    at_s = link.stagger * staggers[device] * self.traces[link].period_s
                    link_dynamics[device, direction] = LinkDynamics(
                        delay_s, self.traces[link], at_s
                    )
                elif delay_s:
                    link_dynamics[device, direction] = LinkDynamics(delay_s)
        return link_dynamics

    def _draw(self, spans: Sequence[Range], purpose: Purpose, *address: int) -> Floats:
        low, high = np.array(spans, dtype=np.float64).T
        drawn: Floats = generator(self._seed, purpose, *address).uniform(low, high)
        return drawn


def as_seen(conditions: Conditions, link_dynamics: LinkMap) -> Conditions:
    """The conditions with traced links at their recent rate: all that a planner may know."""
    if not any(dynamics.trace for dynamics in link_dynamics.values()):
        return conditions
    rates = {"up": conditions.uplink_bps.copy(), "down": conditions.downlink_bps.copy()}
    for (device, direction), (_, trace, at_s) in link_dynamics.items():
        if trace is not None:
            rates[direction][device] *= trace.recent_rate_ratio(at_s)
    return Conditions(conditions.flops_per_s, rates["up"], rates["down"])
