"""The codec interface and the built-in codecs.

A built-in is a dataclass whose fields are its scenario options. `feedback` turns on error
feedback for updates. `work` is the CPU time to encode and to decode one value, in equivalent
FLOPs.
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
    """Compresses a float tensor into a few smaller tensors, and approximately restores it."""

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        """Return the tensors to send for a float32 tensor of any shape. Do not modify it."""

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor: ...


@dataclass(frozen=True)
class Bf16:
    """Rounds to bfloat16."""

    feedback: bool = False
    work: ClassVar[tuple[float, float]] = 15, 5

    def encode(self, tensor: Tensor) -> Sequence[Tensor]:
        return [tensor.bfloat16()]

    def decode(self, parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
        return parts[0].float()


@dataclass(frozen=True)
class Fp16:
    """Rounds to float16, after scaling by a power of two to avoid underflow and overflow."""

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
    """8-bit uniform quantisation over each group's range, with unbiased stochastic rounding."""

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
    """Like `Int8` with 16 levels, packed two values to a byte."""

    work = 115, 25
    top = 15

    def _packed(self, levels: Tensor, count: int) -> Tensor:
        first, second = levels[: count + count % 2].chunk(2)
        return torch.add(first, second, alpha=16)

    def _unpacked(self, packed: Tensor) -> Tensor:
        return torch.cat([packed & 15, packed >> 4])


@dataclass(frozen=True)
class TopK:
    """Keeps the largest magnitudes, as bf16. Indices go as a bitmap or, if shorter, a list."""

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
    """No codec: tensors are sent unchanged, with no encode or decode step."""


CODECS: dict[str, type] = {
    "fp32": Lossless,
    "fp16": Fp16,
    "bf16": Bf16,
    "int8": Int8,
    "int4": Int4,
    "topk": TopK,
}
