"""Native devices run at their own speed on their real links. The world draws nothing for them."""

from collections import defaultdict, deque
from collections.abc import Mapping

from controller.backends.base import Report
from splitcore.arrays import ByRole
from splitcore.schedule.steps import LINKS, Phase
from splitcore.world.world import Conditions

_WINDOW = 5
"""The number of recent phases over which a real link's rate is measured."""


class RealLinks:
    """The measured rates of native devices' links."""

    def __init__(self) -> None:
        self._transfers: defaultdict[tuple[int, str], deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=_WINDOW)
        )
        """By device and direction: (bytes, seconds) for each recent phase."""

    def observe(self, device: int, phase: Phase, report: Report) -> None:
        step_list = phase.steps_by_device[device]
        for way in LINKS:
            steps = [
                i for i in report.details if step_list[i].resource == way and step_list[i].charged
            ]
            if size := sum(report.details[index].bytes for index in steps):
                self._transfers[device, way].append((size, sum(report.durations[i] for i in steps)))

    def conditions(self, drawn: Conditions, speeds: Mapping[int, float]) -> Conditions:
        """`drawn`, with the devices in `speeds` at those FLOP/s and at their measured rates."""
        devices = drawn.flops_per_s.devices.copy()
        rates = {"up": drawn.uplink_bps.copy(), "down": drawn.downlink_bps.copy()}
        devices[list(speeds)] = list(speeds.values())
        for (device, way), transfers in self._transfers.items():
            if device in speeds:
                size, seconds = map(sum, zip(*transfers, strict=True))
                rates[way][device] = 8 * size / seconds
        return Conditions(ByRole(devices, drawn.flops_per_s.edges), rates["up"], rates["down"])
