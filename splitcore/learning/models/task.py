"""What a model has to fit."""

from dataclasses import dataclass

import torch

from splitcore.errors import SplitbedError


@dataclass(frozen=True)
class Task:
    shape: tuple[int, ...]
    """Of one sample."""
    classes: int
    tokens: int = 0
    """How many token ids there are, if the samples are ids and not numbers."""

    def blank(self, batch_size: int) -> torch.Tensor:
        return torch.zeros(batch_size, *self.shape, dtype=torch.int64 if self.tokens else None)

    def image(self, model: str, least_side: int) -> tuple[int, int, int]:
        """Channels, height and width."""
        if self.tokens or len(self.shape) not in (2, 3) or min(self.shape[-2:]) < least_side:
            found = "integers other than uint8" if self.tokens else f"samples of {self.shape}"
            raise SplitbedError(
                f"model: {model} takes images of at least {least_side}x{least_side}, channels "
                f"first, not {found}"
            )
        channels, height, width = (1, *self.shape)[-3:]
        return channels, height, width

    def channel_axis(self) -> list[torch.nn.Module]:
        """The layer that gives grey images one, if they lack it."""
        return [torch.nn.Unflatten(1, (1, self.shape[0]))] if len(self.shape) == 2 else []
