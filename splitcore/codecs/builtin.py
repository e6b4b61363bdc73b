"""Codecs: a float tensor becomes a few smaller tensors, and comes back nearly as it was.

A built-in is a dataclass whose fields are its options in a scenario. Its `work` is what encoding
and decoding one value cost, as the FLOPs that a CPU gets through in that time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from splitcore.config.fields import Count, Positive


class Codec(Protocol):
    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        """What crosses the link, for a float32 tensor of any shape, which it must not change."""

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor: ...


@dataclass(frozen=True)
class Bf16:
    feedback: bool = False
    work: ClassVar[tuple[float, float]] = 15, 5

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        return [tensor.bfloat16()]

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
        return parts[0].float()


@dataclass(frozen=True)
class Fp16:
    """Scaled by a power of two, or small gradients would vanish and large values overflow."""

    feedback: bool = False
    work: ClassVar[tuple[float, float]] = 35, 5

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        low, high = tensor.aminmax()
        scale = 2.0 ** max(math.frexp(max(-low.item(), high.item()))[1] - 15, -126)
        return [(tensor / scale).half(), tensor.new_tensor(scale)]

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
        return parts[0].float().mul_(parts[1])


@dataclass(frozen=True)
class Int8:
    """Even levels from each group's least value to its greatest. Rounding at random is unbiased."""

    group: Annotated[Count, Field(multiple_of=8, le=2**16)] = 256
    feedback: bool = False
    work: ClassVar[tuple[float, float]] = 110, 15
    top: ClassVar[int] = 255

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        groups = self._grouped(tensor.flatten())
        low = groups.amin(1, keepdim=True)
        step = ((groups.amax(1, keepdim=True) - low) / self.top).clamp_(min=1e-37)
        # One 64-bit draw makes the noise for eight values.
        draws = tensor.new_empty(groups.numel() // 8, dtype=torch.int64).random_(-(2**63), None)
        noise = draws.view(torch.uint8).view_as(groups).float().mul_(1 / 256).add_(1 / 512)
        levels = noise.addcdiv_(groups - low, step).to(torch.int16).to(torch.uint8)
        return [self._packed(levels.flatten(), tensor.numel()), low, step]

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
        packed, low, step = parts
        levels = self._grouped(self._unpacked(packed)).float()
        return levels.mul_(step).add_(low).flatten()[: shape.numel()].view(shape)

    def _grouped(self, values: Tensor) -> Tensor:
        if missing := -len(values) % self.group:
            values = torch.cat([values, values[-1:].expand(missing)])
        return values.view(-1, self.group)

    def _packed(self, levels: Tensor, count: int) -> Tensor:
        return levels[:count]

    def _unpacked(self, packed: Tensor) -> Tensor:
        return packed


@dataclass(frozen=True)
class Int4(Int8):
    work = 115, 25
    top = 15

    def _packed(self, levels: Tensor, count: int) -> Tensor:
        first, second = levels[: count + count % 2].chunk(2)
        return torch.add(first, second, alpha=16)

    def _unpacked(self, packed: Tensor) -> Tensor:
        return torch.cat([packed & 15, packed >> 4])


@dataclass(frozen=True)
class TopK:
    """The largest values, as bf16. Their places go as a bitmap or a list, whichever is shorter."""

    keep: Annotated[Positive, Field(le=1)] = 0.1
    feedback: bool = True
    work: ClassVar[tuple[float, float]] = 1000, 65

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        values = tensor.flatten().cpu()
        sizes, count = values.abs().numpy(), math.ceil(self.keep * len(values))
        threshold = np.sort(sizes)[-count]  # partitioning is slow where most values are zero
        kept = sizes > threshold
        kept[np.flatnonzero(sizes == threshold)[: count - np.count_nonzero(kept)]] = True
        indices = np.flatnonzero(kept)
        listed = indices.astype(np.int32) if 32 * count < len(values) else np.packbits(kept)
        return [values[indices].bfloat16(), torch.from_numpy(listed)]

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
        values, indices = parts[0], parts[1].cpu().numpy()
        if indices.dtype == np.uint8:
            indices = np.flatnonzero(np.unpackbits(indices).view(bool))
        whole = values.new_zeros(shape.numel(), dtype=torch.float32)
        whole[indices] = values.float()
        return whole.view(shape)


@dataclass(frozen=True)
class Lossless:
    """Tensors cross as they are, and no step is spent on them."""


CODECS: dict[str, type] = {
    "fp32": Lossless,
    "fp16": Fp16,
    "bf16": Bf16,
    "int8": Int8,
    "int4": Int4,
    "topk": TopK,
}
