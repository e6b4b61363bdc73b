"""The built-in models. Each takes the task and its options, and returns a Sequential of blocks."""

from collections.abc import Callable

from torch import nn

from splitcore.learning.models.convolutional import alexnet, cnn, lenet, resnet18, vgg16
from splitcore.learning.models.task import Task
from splitcore.learning.models.transformer import transformer

__all__ = ["MODELS", "Task"]

MODELS: dict[str, Callable[..., nn.Module]] = {
    model.__name__: model for model in (lenet, cnn, alexnet, vgg16, resnet18, transformer)
}
