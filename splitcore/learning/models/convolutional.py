"""Convolutional models, sized to the task's images and classes."""

import itertools
import math
from collections import OrderedDict

from torch import Tensor, nn

from splitcore.errors import SplitbedError, unknown
from splitcore.learning.models.task import Task

Layers = list[nn.Module]


def lenet(task: Task, norm: str | None = "none") -> nn.Sequential:
    """LeNet-5 with ReLU and max pooling, in five blocks."""
    channels, height, width = task.image("lenet", min_side=12)
    features = 16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2)
    return _sequential(
        task,
        conv1=[*_conv(channels, 6, norm, 5), nn.ReLU(), nn.MaxPool2d(2)],
        conv2=[*_conv(6, 16, norm, 5, padding=0), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()],
        fc1=[nn.Linear(features, 120), nn.ReLU()],
        fc2=[nn.Linear(120, 84), nn.ReLU()],
        classifier=[nn.Linear(84, task.classes)],
    )


def cnn(task: Task, norm: str | None = "batch") -> nn.Sequential:
    """A small network for CIFAR-10, in five blocks."""
    channels, *sides = task.image("cnn", min_side=8)
    return _sequential(
        task,
        conv1=[*_conv(channels, 32, norm), nn.ReLU(), _halve()],
        conv2=[*_conv(32, 64, norm), nn.ReLU(), _halve()],
        conv3=[*_conv(64, 128, norm), nn.ReLU(), _halve(), *_flatten(sides, 8, to=4)],
        fc=[nn.Linear(128 * 4 * 4, 128), nn.ReLU()],
        classifier=[nn.Linear(128, task.classes)],
    )


def alexnet(
    task: Task, norm: str | None = "none", dropout: float = 0.5, width: float = 1.0
) -> nn.Sequential:
    """AlexNet for small images, with 3x3 convolutions, in eight blocks."""
    channels, *sides = task.image("alexnet", min_side=16)
    a, b, c, d, hidden = _scaled(width, 64, 192, 384, 256, 4096)
    return _sequential(
        task,
        conv1=[*_conv(channels, a, norm, stride=2), nn.ReLU(), _halve()],
        conv2=[*_conv(a, b, norm), nn.ReLU(), _halve()],
        conv3=[*_conv(b, c, norm), nn.ReLU()],
        conv4=[*_conv(c, d, norm), nn.ReLU()],
        conv5=[*_conv(d, d, norm), nn.ReLU(), _halve(), *_flatten(sides, 16, to=2)],
        fc1=[nn.Dropout(dropout), nn.Linear(d * 2 * 2, hidden), nn.ReLU()],
        fc2=[nn.Dropout(dropout), nn.Linear(hidden, hidden), nn.ReLU()],
        classifier=[nn.Linear(hidden, task.classes)],
    )


def vgg16(
    task: Task,
    norm: str | None = "batch",
    hidden: int = 512,
    dropout: float = 0.5,
    width: float = 1.0,
) -> nn.Sequential:
    """Thirteen convolutions and three dense layers, a block each."""
    channels, *sides = task.image("vgg16", min_side=16)
    blocks: dict[str, Layers] = {}
    *stages, hidden = _scaled(width, 64, 128, 256, 512, 512, hidden)
    for stage, (out_channels, depth) in enumerate(zip(stages, (2, 2, 3, 3, 3), strict=True), 1):
        for layer in range(1, depth + 1):
            blocks[f"conv{stage}_{layer}"] = [
                *_conv(channels, out_channels, norm),
                nn.ReLU(inplace=True),
            ]
            channels = out_channels
        blocks[f"conv{stage}_{depth}"].append(_halve())
    blocks["conv5_3"] += _flatten(sides, 32, to=1)
    return _sequential(
        task,
        **blocks,
        fc1=[nn.Linear(channels, hidden), nn.ReLU(), nn.Dropout(dropout)],
        fc2=[nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(dropout)],
        classifier=[nn.Linear(hidden, task.classes)],
    )


def resnet18(
    task: Task, norm: str | None = "batch", stem: str = "auto", width: float = 1.0
) -> nn.Sequential:
    """Ten blocks: the stem, eight residual blocks and the classifier."""
    channels, *sides = task.image("resnet18", min_side=8)
    if stem not in (stems := ("auto", "cifar", "imagenet")):
        raise SplitbedError(f"model: {unknown('stem', stem, stems)}")
    blocks: dict[str, Layers] = {}
    stages = _scaled(width, 64, 64, 128, 256, 512)
    if stem == "cifar" or (stem == "auto" and max(sides) <= 32):
        blocks["stem"] = [*_conv(channels, stages[0], norm), nn.ReLU(inplace=True)]
    else:
        first = _conv(channels, stages[0], norm, 7, stride=2)
        blocks["stem"] = [*first, nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, (in_channels, out_channels) in enumerate(itertools.pairwise(stages), 1):
        blocks[f"layer{stage}_1"] = [Residual(in_channels, out_channels, norm)]
        blocks[f"layer{stage}_2"] = [Residual(out_channels, out_channels, norm)]
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return _sequential(task, **blocks, classifier=[*pool, nn.Linear(stages[-1], task.classes)])


class Residual(nn.Module):
    """A ResNet basic block. It halves the image's sides if it doubles the channels."""

    def __init__(self, in_channels: int, out_channels: int, norm: str | None) -> None:
        super().__init__()
        stride = out_channels // in_channels
        first, second = (
            _conv(in_channels, out_channels, norm, stride=stride),
            _conv(out_channels, out_channels, norm),
        )
        self.branch = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.skip = nn.Sequential(
            *(_conv(in_channels, out_channels, norm, 1, stride) if stride > 1 else ())
        )

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.branch(x) + self.skip(x)
        return total.relu_()


def _conv(
    in_channels: int,
    out_channels: int,
    norm: str | None,
    size: int = 3,
    stride: int = 1,
    padding: int = -1,
) -> Layers:
    """A size-preserving convolution and its normalisation layer, which replaces the bias."""
    norms: dict[str, Layers] = {
        "none": [],
        "batch": [nn.BatchNorm2d(out_channels)],
        "group": [nn.GroupNorm(math.gcd(out_channels // 2, 8), out_channels)],
    }
    if (after := norms.get(norm or "none")) is None:
        raise SplitbedError(f"model: {unknown('norm', norm, norms)}")
    padding = size // 2 if padding < 0 else padding
    return [nn.Conv2d(in_channels, out_channels, size, stride, padding, bias=not after), *after]


def _scaled(width: float, *sizes: int) -> list[int]:
    if not (isinstance(width, int | float) and 1 / 32 <= width <= 16):
        raise SplitbedError(f"model: width is a factor from 1/32 to 16, not {width!r}")
    return [max(round(64 * width) * size // 64, 1) for size in sizes]


def _halve() -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=True)


def _flatten(sides: list[int], shrunk_by: int, to: int) -> Layers:
    """Give the dense layers the same number of features, whatever the size of the images."""
    fits = all(math.ceil(side / shrunk_by) == to for side in sides)
    return [nn.Flatten()] if fits else [nn.AdaptiveAvgPool2d(to), nn.Flatten()]


def _sequential(task: Task, **blocks: Layers) -> nn.Sequential:
    next(iter(blocks.values()))[:0] = task.channel_axis()
    model = nn.Sequential(OrderedDict((name, nn.Sequential(*ms)) for name, ms in blocks.items()))
    # With no norm, torch's default initialisation shrinks the signal at each layer, and SGD stalls.
    if not any(isinstance(each, nn.BatchNorm2d | nn.GroupNorm) for each in model.modules()):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return model
