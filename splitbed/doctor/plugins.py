"""A model and a planner that probes send to the testbed, as a user's own would travel."""

from dataclasses import dataclass

from torch import Tensor, nn

from splitcore.planning import Assignment, Plan, Situation


class _Spread(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(28 * 28, 4)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1)).repeat(1, self.width // 4)


class _Gather(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, :4])


def wide(width: int) -> nn.Sequential:
    """Hardly any work, and `width` floats a sample on each of the four legs."""
    return nn.Sequential(_Spread(width), nn.Identity(), _Gather(4, 10))


@dataclass
class Crowds:
    """Has only so many devices train, a number for each round, all at the same cuts."""

    sizes: list[int]

    def plan(self, situation: Situation) -> Plan:
        busy = min(self.sizes[situation.round - 1], len(situation.devices.counts))
        return {d: Assignment(d % len(situation.capacity), (1, 4)) for d in range(busy)}
