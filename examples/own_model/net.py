"""A model of your own. Each child of the Sequential is a block, and cuts fall between blocks."""

from torch import nn


def build(hidden=64):
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 8, 5, stride=2), nn.BatchNorm2d(8), nn.ReLU()),
        nn.Sequential(nn.Conv2d(8, 16, 3, stride=2), nn.ReLU(), nn.Flatten()),
        nn.Sequential(nn.Linear(16 * 5 * 5, hidden), nn.ReLU()),
        nn.Linear(hidden, 10),
    )
