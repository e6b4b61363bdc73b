"""What `splitbed calibrate` times: short stacks of layers to fit, and whole models to check."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from splitcore.learning.models import MODELS, Task


class Case(NamedTuple):
    """A model to time, and the shape of its input."""

    name: str
    model: nn.Module
    shape: tuple[int, ...]
    """The shape of a batch."""


class _Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


class _Skip(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return total


def layer_stacks() -> Iterator[Case]:
    """Cases dominated by one kind of operator each, from overhead-bound to memory-bound sizes."""
    for shape in _IMAGES:
        c = shape[1]
        for name, make in _image_layers(c).items():
            yield Case(name, nn.Sequential(make(), make()), shape)
        yield Case("stride", nn.Conv2d(c, 2 * c, 3, 2, 1), shape)
        yield Case("pool", nn.MaxPool2d(2), shape)
        yield Case("mean", nn.AdaptiveAvgPool2d(1), shape)
    for batch, side, width, size in (4, 28, 8, 5), (32, 32, 32, 3), (8, 128, 48, 7):
        stem = nn.Conv2d(3, width, size, 1 + side // 64, size // 2)
        yield Case("stem", stem, (batch, 3, side, side))
    for tokens in _SEQUENCES:
        for name, make in _sequence_layers(tokens[-1]).items():
            yield Case(name, nn.Sequential(make(), make()), tokens)
    for batch, width in itertools.product((2, 32, 256), (64, 512, 2048)):
        yield Case("dense", nn.Linear(width, width), (batch, width))


_IMAGES = (
    *((2, 16, 8, 8), (16, 16, 16, 16), (32, 32, 32, 32), (8, 32, 112, 112), (8, 64, 56, 56)),
    *((32, 128, 8, 8), (16, 256, 14, 14), (32, 512, 2, 2), (8, 512, 7, 7)),
)
_SEQUENCES = (2, 16, 32), (32, 64, 64), (8, 196, 192), (4, 128, 768)


def _image_layers(width: int) -> dict[str, Callable[[], nn.Module]]:
    def depthwise(size: int) -> nn.Module:
        return nn.Conv2d(width, width, size, padding=size // 2, groups=width, bias=False)

    return {
        "convolution": lambda: nn.Conv2d(width, width, 3, padding=1, bias=False),
        "pointwise": lambda: nn.Conv2d(width, width, 1, bias=False),
        "depthwise 3": lambda: depthwise(3),
        "depthwise 5": lambda: depthwise(5),
        "batch norm": lambda: nn.BatchNorm2d(width),
        "relu": lambda: _Skip(nn.ReLU()),
        "silu": nn.SiLU,
    }


def _sequence_layers(width: int) -> dict[str, Callable[[], nn.Module]]:
    def attend(x: Tensor) -> Tensor:
        heads = torch.unflatten(x, -1, (-1, 32)).transpose(1, 2)
        return (
            functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)
        )

    return {
        "linear": lambda: nn.Sequential(nn.Linear(width, 2 * width), nn.Linear(2 * width, width)),
        "attention": lambda: _Apply(attend),
        "layer norm": lambda: nn.LayerNorm(width),
        "gelu": nn.GELU,
        "softmax": lambda: nn.Softmax(-1),
        "dropout": lambda: nn.Dropout(0.1),
    }


def whole_models() -> Iterator[Case]:
    """The models on which the fitted costs are validated."""
    small = Task((3, 32, 32), 10)
    for name, batch_size in _BUILT_INS:
        yield Case(name, MODELS[name](small), (batch_size, *small.shape))
    large = Task((3, 160, 160), 10)
    yield Case("resnet18", MODELS["resnet18"](large), (8, *large.shape))
    yield Case("transformer", MODELS["transformer"](large, width=256), (16, *large.shape))
    yield Case("inverted residuals", _inverted_residuals(), (8, *large.shape))


_BUILT_INS = (
    *(("lenet", 8), ("lenet", 64), ("cnn", 4), ("cnn", 64)),
    *(("alexnet", 32), ("vgg16", 16), ("resnet18", 8), ("transformer", 32)),
)


def _inverted_residuals() -> nn.Sequential:
    """A MobileNet-style model."""

    def unit(in_channels: int, out_channels: int, size: int = 1, stride: int = 1) -> nn.Module:
        groups = in_channels if size > 1 and in_channels == out_channels else 1
        convolution = nn.Conv2d(
            in_channels, out_channels, size, stride, size // 2, groups=groups, bias=False
        )
        return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU6())

    layers = [unit(3, 16, 3, 2)]
    for in_channels, out_channels in itertools.pairwise((16, 24, 40, 80, 160)):
        layers += unit(in_channels, 4 * in_channels), unit(4 * in_channels, 4 * in_channels, 3, 2)
        layers += [unit(4 * in_channels, out_channels)]
        layers += [
            _Skip(
                unit(out_channels, 4 * out_channels),
                unit(4 * out_channels, 4 * out_channels, 3),
                unit(4 * out_channels, out_channels),
            )
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(160, 10))
