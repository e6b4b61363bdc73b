"""Models for the benchmarks, on 1x28x28 digits."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def cnn():
    """532,000 parameters: the size at which federated learning frameworks are usually compared."""
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        nn.Sequential(nn.Linear(64 * 7 * 7, 160), nn.ReLU()),
        nn.Sequential(nn.Linear(160, 64), nn.ReLU()),
        nn.Linear(64, 10),
    )


def around(body="dense", repeats=1):
    """The same head and tail around either kind of body. Each block can be repeated in place."""

    def repeated(make):
        return nn.Sequential(*(layer for _ in range(repeats) for layer in make()))

    def convolution(groups=1):
        return nn.Conv2d(16, 16, 3, padding=1, groups=groups), nn.BatchNorm2d(16), nn.ReLU()

    groups = 1 if body == "dense" else 16
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU()),
        repeated(convolution),
        repeated(lambda: [*convolution(groups) for _ in range(4)]),
        repeated(convolution),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    )


def ares():
    """The network of "ARES: Adaptive Resource-Aware Split Learning for Internet of Things"."""

    def convolution(narrow, wide, *after):
        layer = nn.Conv2d(narrow, wide, 3, padding=1)
        return nn.Sequential(layer, nn.BatchNorm2d(wide), nn.ReLU(), *after)

    return nn.Sequential(
        convolution(3, 32, nn.MaxPool2d(2)),
        convolution(32, 64, nn.MaxPool2d(2)),
        convolution(64, 64),
        nn.Sequential(nn.Flatten(), nn.Linear(4096, 128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def colour_images():
    """Random ones of CIFAR-10's shape, since only their time matters."""
    x, y = torch.rand(400, 3, 32, 32, generator=torch.manual_seed(0)), torch.arange(400) % 10
    return TensorDataset(x, y), TensorDataset(x[:10], y[:10])
