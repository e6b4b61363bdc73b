"""Plug-ins with many kinds of state. What `step` returns depends on all of it."""

import enum
import functools
import itertools
import logging
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
lazy import torch

from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from splitcore.arrays import ByRole
from splitcore.planning import Assignment

UNSET, STEPS, HISTORY = object(), 0, []
LARGE, CONSTANT = np.zeros(2**18), np.zeros(2**20)


class Generators:
    def __init__(self):
        self.old, self.new = np.random.RandomState(1), np.random.default_rng(2)
        self.python, self.torch = random.Random(3), torch.Generator().manual_seed(4)
        self.draw, self.count, self.rest = self.python.gauss, itertools.count(2, 3), iter(range(99))

    def step(self):
        drawn = self.old.normal(), self.new.random(), self.new.spawn(1)[0].random(), self.draw()
        return drawn, torch.rand(1, generator=self.torch).item(), next(self.count), next(self.rest)


@dataclass(slots=True)
class Slotted:
    total: float = 0.0


@dataclass(slots=True, frozen=True)
class Frozen:
    value: int


class Window(list):
    def __init__(self, size):
        super().__init__([0])
        self.size = size


class Phase(enum.Enum):
    EXPLORE, EXPLOIT = 1, 2


class Classes:
    def __init__(self):
        self.slotted, self.window, self.phase, self.gone = Slotted(), Window(3), Phase.EXPLORE, 1
        self.pair = namedtuple("Pair", "a b")(0, 0)
        self.lock, self.log, self.out = threading.Lock(), logging.getLogger("mine"), sys.stderr
        self.kept, self.counts = deque(maxlen=6), Counter()

    def step(self):
        vars(self).pop("gone", None)
        self.slotted.total += 0.1
        self.window.append(n := len(self.window))
        self.window.size += 1
        self.phase = Phase.EXPLOIT if n > 1 else self.phase
        self.pair = self.pair._replace(a=self.pair.a + 1)
        self.counts[Frozen(n % 2)] += 1
        ours = ByRole(Assignment(n, (1, 2)), np.float32(n))
        plain = Fraction(n, 7), Path(str(n)), {n}, 1j * n, float("inf"), b"", frozendict(a=n)
        arrays = np.array([str(n)]), np.array([None, n]), np.ma.array([n, 1], mask=[0, 1])
        self.kept.append(SimpleNamespace(a=ours, b=plain, c=OrderedDict(d=arrays)))
        own = self.slotted, self.window, self.window.size, self.phase is Phase.EXPLOIT, self.pair
        return own, self.kept, self.counts, list(vars(self))


class Aliases:
    def __init__(self):
        self.table, self.items, self.unset = np.zeros((3, 3), order="F"), [], UNSET
        self.row, self.same, self.me = self.table[1, ::-1], self.items, [self]
        self.tensor = torch.zeros(4, dtype=torch.bfloat16)
        self.part = self.tensor[1:3]

    def step(self):
        self.row += [1, 2, 3]
        self.part += 1
        self.same.append(len(self.items))
        return self.table, self.items, self.tensor, self.me[0] is self, self.unset is UNSET


class Closures:
    def __init__(self):
        calls = 0

        def call():
            nonlocal calls
            calls += 1
            return calls

        self.call, self.peek, self.made = call, lambda: calls, []
        self.table = defaultdict(lambda: defaultdict(lambda: np.ones(1)))

    def step(self):
        n = self.call()
        self.made += [lambda k=n: k + n, lambda: -n, functools.partial(max, n, 2)]
        self.table[n % 2][n] += n
        return self.peek(), [each() for each in self.made], [dict(t) for t in self.table.values()]


class Learner:
    """Builds its neural network in the first round, once the number of devices is known."""

    net = None

    def step(self):
        if self.net is None:
            self.net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Dropout(0.2))
            self.optimizer = torch.optim.Adam(self.net.parameters(), 0.1)
            self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda n: 0.9**n)
        self.loss = self.net(torch.ones(2)).square().sum()
        self.loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return self.net[0].weight.tolist()


class Globals:
    seen: ClassVar = Counter()

    def step(self):
        global STEPS
        STEPS += 1
        HISTORY.append((random.random(), np.random.rand()))
        self.seen[STEPS % 2] += 1
        LARGE[0] += STEPS
        return STEPS, HISTORY, Globals.seen, LARGE[0]


class Wrapper(ESTIMATORS["adaptive"]):
    steps, inner = 0, None

    def step(self):
        self.steps += 1
        self.inner = self.inner or ESTIMATORS["ucb"](optimism=0.5)
        context = ByRole(np.full((2, 2), self.steps % 2 / 2), np.zeros((1, 2)))
        for each in self, self.inner:
            each.observe(context, ByRole({0: 1e9 * self.steps, 1: 2e9}, {0: 3e9 / self.steps}))
        return [each.estimate(self.steps, context) for each in (self, self.inner)]


class Remembering:
    """Runs a built-in planner on the previous round's situation."""

    def __init__(self):
        self.inner, self.before = PLANNERS["random"](), None

    def plan(self, situation):
        plan, self.before = self.inner.plan(self.before or situation), situation
        situation.draws.random()
        return plan


class Cycling:
    def __init__(self):
        self.turns, self.steps = itertools.cycle(range(3)), 0

    def step(self):
        self.steps += 1
        return next(self.turns)

    def plan(self, situation):
        return {self.step(): Assignment(0, situation.cuts[0])}


class Chooser(Cycling):
    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        for _ in range(state["steps"]):
            self.step()


class Late:
    def step(self):
        self.turns = (each for each in range(3))

    def plan(self, situation):
        if situation.round == 3:
            self.step()
        return {0: Assignment(0, situation.cuts[0])}


class Reinforcing:
    def step(self):
        self.chance = torch.ones(1, requires_grad=True).sigmoid()
