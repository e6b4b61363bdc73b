"""The input and output sizes that a built-in model is built for."""

from dataclasses import dataclass

import torch

from splitcore.errors import SplitbedError

_MAX_CHANNELS = 4


@dataclass(frozen=True)
class Task:
    """A classification task: the shape of a sample and the number of classes."""

    shape: tuple[int, ...]
    """The shape of one sample."""
    classes: int
    tokens: int = 0
    """The vocabulary size if samples are token ids, and otherwise 0."""

    def blank(self, batch_size: int) -> torch.Tensor:
        return torch.zeros(batch_size, *self.shape, dtype=torch.int64 if self.tokens else None)

    def noise(self, batch_size: int) -> torch.Tensor:
        """A batch of random samples, for when no real ones are available."""
        size, generator = (batch_size, *self.shape), torch.Generator().manual_seed(0)
        if self.tokens:
            return torch.randint(self.tokens, size, generator=generator)
        return torch.rand(size, generator=generator)

    def image(self, model: str, min_side: int) -> tuple[int, int, int]:
        """An image's (channels, height, width). Raises if `model` cannot take these samples."""
        shape = (self.shape[2], *self.shape[:2]) if self._channels_last else self.shape
        if self.tokens or len(shape) not in (2, 3) or min(shape[-2:]) < min_side:
            found = "integers other than uint8" if self.tokens else f"samples of {self.shape}"
            raise SplitbedError(
                f"model: {model} takes images of at least {min_side}x{min_side}, not {found}"
            )
        channels, height, width = (1, *shape)[-3:]
        return channels, height, width

    def channel_axis(self) -> list[torch.nn.Module]:
        """The layer, if one is needed, that moves the channel axis first or adds a missing one."""
        if self._channels_last:
            return [_ChannelsFirst()]
        return [torch.nn.Unflatten(1, (1, self.shape[0]))] if len(self.shape) == 2 else []

    @property
    def _channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] <= _MAX_CHANNELS < self.shape[0]


class _ChannelsFirst(torch.nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 3, 1, 2).contiguous()
