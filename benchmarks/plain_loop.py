"""A scenario's training on the digits, as a single-threaded PyTorch loop in this process."""

import copy
import time
from contextlib import closing

import numpy as np
import torch
from torch.nn import functional
from watching import MARGIN

from splitbed.scenarios.job import make_job
from splitcore.data.datasets import digits
from splitcore.data.partition import partition
from splitcore.learning.model_factory import build_split_model
from splitcore.learning.models import Task
from splitcore.seeds import batch_rows
from splitcore.usercode import UserFiles

AGREEMENT = 0.01
"""Of how far the weights moved. Rounding errors grow over many rounds; the tests hold 1e-5."""


class PlainLoop:
    def __init__(self, scenario):
        self.scenario, self.data = scenario, digits.load().train
        self.shards = partition(self.data.y, scenario.data, scenario.device_count, scenario.seed)
        with closing(UserFiles(make_job(scenario).files)) as files:
            self.model = build_split_model(scenario, files, Task(self.data.x.shape[1:], 10)).model
        self.initial = copy.deepcopy(self.model.state_dict())

    def rows(self, device, number):
        shard, size = self.shards[device], self.scenario.train.batch_size
        return shard[batch_rows(self.scenario.seed, device, number, 0, len(shard), size)]

    def train(self):
        """CPU seconds a steady round. On one thread, the wall time could only be more."""
        x, y = torch.from_numpy(self.data.x), torch.from_numpy(self.data.y)

        def loss(model, device, number):
            rows = self.rows(device, number)
            return functional.cross_entropy(model(x[rows]), y[rows])

        loop = shared_body if self.scenario.scheme == "u-psl" else federated
        masses = [len(shard) / len(y) for shard in self.shards]
        marks = [time.process_time() for _ in loop(self.model, loss, masses, self.scenario)]
        return (marks[-1] - marks[MARGIN - 1]) / (len(marks) - MARGIN)

    def check(self, who, weights):
        """That someone else's training ended where this one did."""
        own = self.model.state_dict()
        gap, moved = (
            np.max([(torch.as_tensor(other[name]) - own[name]).abs().max().item() for name in own])
            for other in (weights, self.initial)
        )
        if not gap < AGREEMENT * moved:
            raise RuntimeError(
                f"{who} ended {gap:.2g} from the plain loop, whose weights moved by {moved:.2g}"
            )


def federated(model, loss, masses, scenario):
    optimizer = torch.optim.SGD(model.parameters(), scenario.train.lr)
    for number in range(1, scenario.rounds + 1):
        start = copy.deepcopy(model.state_dict())
        total = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for device, mass in enumerate(masses):
            model.load_state_dict(start)
            optimizer.zero_grad()
            loss(model, device, number).backward()
            optimizer.step()
            for name, tensor in model.state_dict().items():
                total[name].add_(tensor, alpha=mass)
        model.load_state_dict(total)
        yield


def shared_body(model, loss, masses, scenario):
    head, *body, tail = model
    others = [torch.nn.Sequential(copy.deepcopy(head), *body, copy.deepcopy(tail)) for _ in masses]
    models, lr = [model, *others[1:]], scenario.train.lr
    private = [p for each in models for part in (each[0], each[-1]) for p in part.parameters()]
    shared = [p for block in body for p in block.parameters()]
    optimizer = torch.optim.SGD(
        [{"params": private}, {"params": shared, "lr": lr / len(masses)}], lr
    )
    for number in range(1, scenario.rounds + 1):
        optimizer.zero_grad()
        for device, own in enumerate(models):
            loss(own, device, number).backward()
        optimizer.step()
        yield
