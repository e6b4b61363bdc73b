"""Models for the benchmarks, on 1x28x28 digits."""

from torch import nn


def cnn():
    """532,000 parameters: the size at which federated learning frameworks are usually compared."""
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        nn.Sequential(nn.Linear(64 * 7 * 7, 160), nn.ReLU()),
        nn.Sequential(nn.Linear(160, 64), nn.ReLU()),
        nn.Linear(64, 10),
    )
