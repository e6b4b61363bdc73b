"""The built-in models. Each takes a sample's shape and the number of classes."""

from collections import OrderedDict
from collections.abc import Callable

from torch import nn

from splitcore.errors import SplitbedError

Shape = tuple[int, ...]


def lenet(shape: Shape, classes: int) -> nn.Sequential:
    """LeNet-5 with ReLU and max pooling, in five blocks."""
    if len(shape) not in (2, 3) or min(shape[-2:]) < 12:
        raise SplitbedError(
            f"lenet takes images of at least 12x12, channels first, not samples of {shape}"
        )
    channels, height, width = (1, *shape)[-3:]
    add_channel: list[nn.Module] = [nn.Unflatten(1, (1, height))] if len(shape) == 2 else []
    features = 16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2)
    blocks: dict[str, list[nn.Module]] = {
        "conv1": [*add_channel, nn.Conv2d(channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)],
        "conv2": [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()],
        "fc1": [nn.Linear(features, 120), nn.ReLU()],
        "fc2": [nn.Linear(120, 84), nn.ReLU()],
        "classifier": [nn.Linear(84, classes)],
    }
    model = nn.Sequential(OrderedDict((name, nn.Sequential(*ms)) for name, ms in blocks.items()))
    # torch's default initialisation shrinks the signal at each layer, and plain SGD then stalls.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return model


MODELS: dict[str, Callable[..., nn.Module]] = {"lenet": lenet}
