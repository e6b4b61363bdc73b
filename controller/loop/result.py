"""The result of one round, and the metrics by which the papers judge a round."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from controller.backends.base import Exchanged
from controller.loop.deadline import Outcome
from controller.loop.energy import RoundEnergy
from controller.membership.availability import RoundMembers
from splitcore.arrays import ByRole
from splitcore.ids import NodeId
from splitcore.planning import Estimates
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.steps import Plan
from splitcore.world.world import Conditions


def inverse_time(seconds: Iterable[float]) -> float:
    """sum(1 / t) over the times that are not zero."""
    return sum(1 / each for each in seconds if each)


@dataclass(frozen=True)
class RoundResult:
    """What a round planned, measured and committed. Times are emulated, except `wall_s`."""

    number: int
    context: int
    present: ByRole[list[int]]
    """The devices present at the round's start, and the edges still present at its end."""
    round_members: RoundMembers
    restored: Mapping[NodeId, int]
    """By returning node: the round whose checkpoint it got, or 0 for the initial state."""
    conditions: Conditions
    estimates: ByRole[Estimates]
    plan: Plan
    predicted_s: Mapping[int, float]
    overrun: float
    predicted_exchange_s: float
    builder: ScheduleBuilder
    moved: Mapping[int, Outcome]
    """By device: its outcome of the block migration phase."""
    trained: Mapping[int, Outcome]
    """By device: its outcome of the training phase."""
    exchanged: Sequence[Exchanged]
    regret: float | None
    shard_sizes: Sequence[int]
    deadline_s: float
    began_s: float
    """Emulated time before this round."""
    wall_s: float
    energy: RoundEnergy | None = None
    """None unless some device has a stated power."""

    @cached_property
    def participants(self) -> dict[int, float]:
        """By device that finished training in time: its end time in seconds."""
        return {d: outcome.end_s for d, outcome in self.trained.items() if outcome.status == "ok"}

    @cached_property
    def exchange_s(self) -> float:
        return max((each.duration_s for each in self.exchanged), default=0.0)

    @cached_property
    def latency_s(self) -> float:
        """The round's duration. An empty plan waits out the deadline, so that time moves on."""
        if not self.plan:
            return self.deadline_s if self.deadline_s < math.inf else 0.0
        outcomes = *self.moved.values(), *self.trained.values()
        return max(outcome.end_s for outcome in outcomes) + self.exchange_s

    @property
    def predicted_round_s(self) -> float:
        if not self.plan:
            return self.latency_s
        return (
            min(self.overrun * max(self.predicted_s.values()), self.deadline_s)
            + self.predicted_exchange_s
        )

    @cached_property
    def aggregated_samples(self) -> Counter[int]:
        """By edge, SD-HFSL's NU(t) (eq. 19): the samples behind its cluster and its neighbours'."""
        own: Counter[int] = Counter()
        for device in self.participants:
            own[self.plan[device].edge] += self.shard_sizes[device]
        total = own.copy()
        for source, target, _, _ in self.exchanged:
            total[target] += own[source]
        return total

    @property
    def throughput(self) -> float:
        """Participants per emulated second."""
        return len(self.participants) / self.latency_s if self.latency_s else 0.0

    def utilities(self) -> dict[str, float]:
        """SD-HFSL's three utilities. In eq. 21, the share of data aggregated replaces the loss."""
        ends, everything = self.participants, sum(self.shard_sizes)
        weighted = (s / self.aggregated_samples[self.plan[d].edge] for d, s in ends.items())
        return {
            "efficiency": inverse_time(weighted) / everything,
            "inverse_time": inverse_time(ends.values()),
            "throughput": self.throughput,
        }

    def prediction_error(self) -> float | None:
        """The mean of |predicted / actual - 1| over the participants' end times."""
        errors = [abs(self.predicted_s[d] / s - 1) for d, s in self.participants.items() if s]
        return sum(errors) / len(errors) if errors else None
