"""Models as a user writes them, for 1x28x28 digits."""

import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from splitcore.seeds import model_seed


def small():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 4, 5, stride=3), nn.Tanh()),
        nn.Sequential(nn.Conv2d(4, 4, 3), nn.Tanh(), nn.Flatten()),
        nn.Sequential(nn.Linear(144, 24), nn.Tanh()),
        nn.Sequential(nn.Linear(24, 16), nn.Tanh()),
        nn.Linear(16, 10),
    )


class Spread(nn.Linear):
    def __init__(self, width):
        super().__init__(784, 4)
        self.width = width

    def forward(self, x):
        return super().forward(x.flatten(1)).repeat(1, self.width // 4)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return x * self.gain


class Gather(nn.Linear):
    def forward(self, x):
        return super().forward(x.unflatten(1, (-1, 4)).mean(1))


def wide(width):
    """Almost no compute, and `width` floats per sample in each of the four transfers."""
    return nn.Sequential(Spread(width), Scale(), Gather(4, 10))


def leaky():
    """A model whose head outputs the samples unchanged."""
    copy = nn.Conv2d(1, 1, 1, bias=False).requires_grad_(False)
    nn.init.ones_(copy.weight)
    return nn.Sequential(nn.Sequential(copy, nn.Flatten()), nn.Linear(784, 16), nn.Linear(16, 10))


def mismatched():
    return nn.Sequential(nn.Flatten(), nn.Linear(100, 16), nn.Linear(16, 10))


def awkward():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 4, 5, stride=3), nn.BatchNorm2d(4)),
        nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Flatten()),
        nn.Sequential(nn.Linear(256, 24), nn.BatchNorm1d(24)),
        nn.Sequential(nn.ReLU(inplace=True), nn.Linear(24, 16), nn.BatchNorm1d(16, momentum=None)),
        nn.Sequential(
            nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(16, 10), nn.BatchNorm1d(10)
        ),
    )


def frozen_head():
    model = small()
    model[:2].requires_grad_(False)
    return model


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def checkpointed():
    model = small()
    model[2] = Checkpointed(*model[2], nn.Dropout(0.2))
    return model


class Masked(nn.Module):
    """An ordinary module that reads an image as rows. Dark rows are masked to the very end."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(28, 8)
        self.position = nn.Parameter(torch.randn(28, 8))
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.classify = nn.Linear(28 * 8, 10)

    def forward(self, x, temperature=None):
        count, rows = x.size(0), x.squeeze(1)
        mask = (rows.sum(2, keepdim=True) > 8).long()
        hidden = skip = self.embed(rows) + self.position
        for layer in self.layers:
            hidden = functional.dropout(layer(hidden).tanh(), 0.1, self.training) * mask
        scores = self.classify(((hidden + skip) * mask).view(count, -1))
        return scores if temperature is None else scores / temperature


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(16, 16), nn.Linear(16, 16)
        self.decode.weight = self.encode.weight
        self.middle = nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(16, 16), nn.Tanh())))

    def forward(self, x):
        return self.decode(self.middle(self.encode(functional.avg_pool2d(x, 7).flatten(1))))


def focal(scores, labels, gamma=2.0):
    surprise = functional.cross_entropy(scores, labels, reduction="none")
    return ((1 - (-surprise).exp()) ** gamma * surprise).mean()


class Moody(nn.Linear):
    """A block that takes 10 ms of CPU in some rounds and 40 ms in others, on every node."""

    def forward(self, x):
        slow = torch.initial_seed() in SLOW_SEEDS
        until = time.thread_time() + (0.04 if slow else 0.01)
        while time.thread_time() < until:
            pass
        return super().forward(x.flatten(1))


SLOW_SEEDS = {model_seed(0, d, r, 0) + b for d in range(4) for r in (4, 5, 9) for b in (1, 2, 3)}


def moody():
    return nn.Sequential(Moody(28 * 28, 16), Moody(16, 16), Moody(16, 10))
