"""A model and a planner for the probes. They are sent to the testbed like a user's plug-ins."""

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
    """A model with almost no computation, whose transfers carry `width` floats per sample."""
    return nn.Sequential(_Spread(width), nn.Identity(), _Gather(4, 10))


@dataclass
class FirstDevices:
    """A planner that schedules `sizes[round - 1]` devices in each round, all at the same cuts."""

    sizes: list[int]

    def plan(self, situation: Situation) -> Plan:
        busy = min(self.sizes[situation.round - 1], len(situation.devices.counts))
        return {d: Assignment(d % len(situation.capacity), (1, 4)) for d in range(busy)}
