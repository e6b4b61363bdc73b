"""Models as a user writes them, for 1x28x28 digits."""

import torch
from torch import nn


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
    """Hardly any work, and `width` floats a sample on each of the four legs."""
    return nn.Sequential(Spread(width), Scale(), Gather(4, 10))


def leaky():
    """Its head hands the samples on as they are."""
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 16), nn.Linear(16, 10))


def mismatched():
    return nn.Sequential(nn.Flatten(), nn.Linear(100, 16), nn.Linear(16, 10))
