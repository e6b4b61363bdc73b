"""A small transformer encoder that classifies token ids, or images by their patches."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from splitcore.errors import SplitbedError
from splitcore.learning.models.task import Task

_PATCHES_PER_SIDE = 8


def transformer(
    task: Task, width: int = 64, layers: int = 4, heads: int = 4, dropout: float = 0.0
) -> nn.Sequential:
    """The embedding, a block for each layer, and the classifier."""
    if width % heads:
        raise SplitbedError(f"model: a width of {width} does not divide among {heads} heads")
    blocks: dict[str, nn.Module] = {"embedding": _Embedding(task, width)}
    for number in range(1, layers + 1):
        blocks[f"layer{number}"] = nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout, "gelu", batch_first=True, norm_first=True
        )
    blocks["classifier"] = _Classifier(width, task.classes)
    return nn.Sequential(OrderedDict(blocks))


class _Embedding(nn.Module):
    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.takes_images = not task.tokens
        self.project: nn.Module
        if self.takes_images:
            channels, *sides = task.image("transformer", min_side=1)
            patch = [math.ceil(side / _PATCHES_PER_SIDE) for side in sides]
            short = [-side % size for side, size in zip(sides, patch, strict=True)]
            self.project = nn.Sequential(
                *task.channel_axis(),
                nn.ZeroPad2d((0, short[1], 0, short[0])),
                nn.Conv2d(channels, width, (patch[0], patch[1]), (patch[0], patch[1])),
            )
        else:
            self.project = nn.Embedding(task.tokens, width)
        self.position = nn.Parameter(0.2 * torch.randn(self._tokens(task.blank(1)).shape))

    def forward(self, samples: Tensor) -> Tensor:
        return self._tokens(samples) + self.position

    def _tokens(self, samples: Tensor) -> Tensor:
        tokens: Tensor = self.project(samples)
        return tokens.flatten(2).transpose(1, 2) if self.takes_images else tokens.flatten(1, -2)


class _Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        scores: Tensor = self.linear(self.norm(tokens).mean(1))
        return scores
