"""The truth about speeds and links, drawn from the seed and the same whichever planner runs.

Each node draws a base speed and base rates once. Contexts follow each other on a schedule, and each
takes a share of those away: the node's own share, drawn from the context's range. Noise then varies
every round. The controller may observe which context holds, but not what it does to a node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from splitcore.fields import Span
from splitcore.scenario import Edges, Scenario
from splitcore.seeds import Purpose, generator

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
T = TypeVar("T")

_DEVICE, _EDGE, _UPLINK, _DOWNLINK = range(4)


class ByRole(NamedTuple, Generic[T]):
    devices: T
    edges: T


@dataclass(frozen=True)
class Conditions:
    """What holds during one round."""

    flops_per_s: ByRole[Floats]
    uplink_bps: Floats
    """By device and edge, as is the downlink."""
    downlink_bps: Floats


class World:
    def __init__(self, scenario: Scenario) -> None:
        self._seed = scenario.seed
        self._settings = scenario.world
        groups, edges = scenario.device_groups(), scenario.edges
        self._shape = len(groups), edges.count
        stated = (
            [group.speed for group in groups],
            [edges.speed] * edges.count,
            [group.uplink for group in groups],
            [group.downlink for group in groups],
        )
        base = [self._draw(spans, Purpose.NODE, kind) for kind, spans in enumerate(stated)]
        self._expected: list[list[Floats]] = []
        for index, context in enumerate(self._settings.contexts):
            device, edge, link = (
                1 - self._draw([load] * len(base[kind]), Purpose.CONTEXT, index, kind)
                for kind, load in enumerate(
                    (context.device_load, context.edge_load, context.link_load)
                )
            )
            left = device, edge, link, link
            self._expected.append([value * share for value, share in zip(base, left, strict=True)])

    def context_index(self, round_number: int) -> int:
        return (round_number - 1) // self._settings.context_rounds % len(self._expected)

    def context(self, round_number: int) -> ByRole[Floats]:
        """What the controller observes: a row of (workload, radio state) in 0..1 for each node."""
        context = self._settings.contexts[self.context_index(round_number)]
        radio = sum(context.link_load) / 2
        return ByRole(
            np.full((self._shape[0], 2), (sum(context.device_load) / 2, radio)),
            np.full((self._shape[1], 2), (sum(context.edge_load) / 2, radio)),
        )

    def expected_flops_per_s(self, round_number: int) -> ByRole[Floats]:
        expected = self._expected[self.context_index(round_number)]
        return ByRole(expected[_DEVICE], expected[_EDGE])

    def peak_flops_per_s(self) -> ByRole[Floats]:
        """The most that each node ever reaches."""
        swing = 1 + self._settings.speed_noise
        return ByRole(
            *(
                swing * np.max([each[kind] for each in self._expected], 0)
                for kind in (_DEVICE, _EDGE)
            )
        )

    def conditions(self, round_number: int) -> Conditions:
        expected = self._expected[self.context_index(round_number)]

        def varied(kind: int, low: float, high: float) -> Floats:
            if low == high:
                return expected[kind]
            draws = generator(self._seed, Purpose.NOISE, round_number, kind)
            return expected[kind] * draws.uniform(low, high, len(expected[kind]))

        swing, dip = self._settings.speed_noise, self._settings.link_noise
        devices, edges = (varied(kind, 1 - swing, 1 + swing) for kind in (_DEVICE, _EDGE))
        # A stated rate is a ceiling, so links only dip.
        up, down = (
            np.broadcast_to(varied(kind, 1 - dip, 1)[:, None], self._shape)
            for kind in (_UPLINK, _DOWNLINK)
        )
        return Conditions(ByRole(devices, edges), up, down)

    def _draw(self, spans: Sequence[Span], purpose: Purpose, *address: int) -> Floats:
        low, high = np.array(spans, dtype=np.float64).T
        drawn: Floats = generator(self._seed, purpose, *address).uniform(low, high)
        return drawn


def neighbours(edges: Edges, edge: int) -> list[int]:
    """The edges that this one exchanges models with, in the order of their ids."""
    match edges.topology:
        case "mesh":
            reached = set(range(edges.count))
        case "ring":
            reached = {(edge - 1) % edges.count, (edge + 1) % edges.count}
        case _:
            reached = set()
    return sorted(reached - {edge})
