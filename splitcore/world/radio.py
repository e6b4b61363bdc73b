"""Where nodes are, and the Shannon rate of each link between a device and an edge.

The world must not depend on the plan. So every device has an equal part of the spectrum, and for
interference every device is taken to be sending, in the cluster of its nearest edge.
"""

import numpy as np

from splitcore.arrays import ByRole, Floats
from splitcore.config.scenario import Scenario
from splitcore.config.world import Radio
from splitcore.ids import Role
from splitcore.seeds import Purpose, generator

LEAST_BPS = 1.0
"""The lowest rate, so that even the deepest fade causes no division by zero."""


def positions(scenario: Scenario) -> ByRole[Floats]:
    """Starting positions in metres, shape (nodes, 2): as stated, or else uniform in the area."""
    side = (scenario.world.radio or Radio()).area
    devices, edges = (
        generator(scenario.seed, Purpose.PLACE, role).uniform(0, side, (count, 2))
        for role, count in zip(Role, (scenario.device_count, scenario.edges.count), strict=True)
    )
    first = 0
    for group in scenario.devices:
        for index, position in enumerate((group.positions or ())[: group.count]):
            devices[first + index] = position
        first += group.count
    for index, position in enumerate((scenario.edges.positions or ())[: len(edges)]):
        edges[index] = position
    return ByRole(devices, edges)


def distances(one: Floats, other: Floats) -> Floats:
    """Metres between each pair of positions, shape (len(one), len(other))."""
    metres: Floats = np.linalg.norm(one[:, None] - other[None], axis=2)
    return metres


def _linear(decibels: float) -> float:
    return float(10 ** (decibels / 10))


class Channel:
    """The radio model: path loss, shadowing, fading, interference and mobility."""

    def __init__(self, scenario: Scenario, radio: Radio) -> None:
        self._seed, self._radio = scenario.seed, radio
        self._start, self._edges = positions(scenario)
        count = len(self._start)
        self._link_hz = radio.bandwidth / count
        heading = generator(self._seed, Purpose.PLACE, 2).uniform(0, 2 * np.pi, count)
        self._step_m = radio.mobility * np.stack([np.cos(heading), np.sin(heading)], axis=1)
        shape = count, len(self._edges)
        self._shadow_db = generator(self._seed, Purpose.PLACE, 3).normal(0, radio.shadowing, shape)
        self._at_start = self._mean_gains(self._start)

    def device_positions(self, round_number: int) -> Floats:
        """Metres, shape (devices, 2). Devices move straight, and reflect at the area's sides."""
        side = self._radio.area
        moved: Floats = side - abs(
            (self._start + self._step_m * (round_number - 1)) % (2 * side) - side
        )
        return moved

    def rates(self, round_number: int, extra_loss_db: float) -> tuple[Floats, Floats]:
        """Uplink and downlink bit/s, each of shape (devices, edges). Gain is equal both ways."""
        radio = self._radio
        gain, home = (
            self._mean_gains(self.device_positions(round_number))
            if radio.mobility
            else self._at_start
        )
        gain = gain / _linear(extra_loss_db)
        if radio.fading == "rayleigh":
            gain *= generator(self._seed, Purpose.FADING, round_number).exponential(size=gain.shape)
        up, down = gain * _linear(radio.device_power), gain * _linear(radio.edge_power)
        noise = _linear(radio.noise) * self._link_hz
        up_noise: Floats | float = noise
        down_noise: Floats | float = noise
        if radio.intra_interference or radio.inter_interference:
            leaked = up * np.where(home, radio.intra_interference, radio.inter_interference)
            up_noise = noise + np.maximum(leaked.sum(axis=0) - leaked, 0)
            for_others = radio.intra_interference * down * (home.sum(axis=0) - home)
            from_others = radio.inter_interference * (down.sum(axis=1, keepdims=True) - down)
            down_noise = noise + for_others + from_others
        return self._shannon(up / up_noise), self._shannon(down / down_noise)

    def _mean_gains(self, devices: Floats) -> tuple[Floats, Floats]:
        """Mean gains, and a one-hot mask of each device's nearest edge. Shapes (devices, edges)."""
        radio, metres = self._radio, distances(devices, self._edges)
        decades = np.log10(np.maximum(metres, radio.min_distance) / 1000)
        loss_db = radio.loss_at_1km + radio.loss_per_decade * decades + self._shadow_db
        return 10 ** (-loss_db / 10), np.eye(len(self._edges))[metres.argmin(axis=1)]

    def _shannon(self, ratio: Floats) -> Floats:
        """rate = bandwidth * log2(1 + SINR), in bit/s."""
        return np.maximum(self._link_hz * np.log2(1 + ratio), LEAST_BPS)
