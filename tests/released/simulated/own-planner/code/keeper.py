"""A planner whose every choice depends on each kind of state that it keeps."""

import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

from splitcore.arrays import ByRole
from splitcore.planning import Assignment


@dataclass
class Tally:
    total: float = 0.0


class Ledger:
    def __init__(self):
        self.entries = 0

    def state_dict(self):
        return {"n": self.entries}

    def load_state_dict(self, state):
        self.entries = state["n"]


class Keeper:
    def __init__(self):
        self.generator, self.draws = np.random.default_rng(1), random.Random(2)
        self.recent, self.counts = deque(maxlen=3), Counter()
        self.sums = defaultdict(lambda: np.zeros(2))
        self.ledger, self.tallies, self.visited = Ledger(), {}, set()
        self.alias = self.last = self.estimates = None
        self.pick = lambda number, choices: choices[int(number) % len(choices)]

    def plan(self, situation):
        plan = {}
        for device, speed in enumerate(situation.devices.flops_per_s):
            self.ledger.entries += 1
            tally = self.tallies.setdefault(device, Tally())
            tally.total += self.draws.random() * 10
            self.alias = self.sums[device % 2] if self.alias is None else self.alias
            self.alias += 1
            self.recent.append(self.generator.integers(50))
            number = tally.total + sum(self.recent) + self.sums[0][0] + self.ledger.entries
            number += len(self.visited) + self.counts[device] + int(speed) % 7
            if self.last:
                number += sum(self.last[device].cuts) + self.estimates.devices.counts[device]
            plan[device] = Assignment(int(number) % 2, self.pick(number, situation.cuts))
            self.counts[device] += plan[device].edge
            self.visited.add((device, plan[device].cuts))
        self.last, self.estimates = plan, ByRole(situation.devices, situation.edges)
        return plan
