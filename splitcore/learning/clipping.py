"""Clipping and Gaussian noise on what a device sends, sample by sample."""

import torch
from torch import Tensor

from splitcore.errors import SplitbedError


def clip_and_noise(
    tensors: dict[str, Tensor], norm: float | None, noise: float
) -> dict[str, Tensor]:
    """Clip each sample's L2 norm, taken over all the tensors, to `norm`, then add Gaussian noise.

    Clipping is differentiable, so the head trains through it. The noise has standard deviation
    `noise * norm` and comes from torch's global generator. Integer tensors are unchanged.
    """
    floats = {name: t for name, t in tensors.items() if t.is_floating_point()}
    if norm is None or not floats:
        return tensors
    if len(counts := {t.shape[:1] for t in floats.values()}) > 1 or () in counts:
        raise SplitbedError(
            "privacy: clipping is per sample, but tensors of shapes "
            f"{[tuple(t.shape) for t in floats.values()]} cross this cut, which do not all have "
            "a row for each sample; cut elsewhere"
        )
    factors = norm / torch.stack([_norms(t) for t in floats.values()]).norm(dim=0).clamp(min=norm)
    sent = {
        name: (t * factors.view(-1, *[1] * (t.dim() - 1))).to(t.dtype) for name, t in floats.items()
    }
    if noise:
        sent = {name: t.add(torch.randn_like(t), alpha=noise * norm) for name, t in sent.items()}
    return tensors | sent


def _norms(tensor: Tensor) -> Tensor:
    """Each sample's L2 norm, in at least float32 because a norm easily overflows float16."""
    wide = torch.promote_types(tensor.dtype, torch.float32)
    norms: Tensor = torch.linalg.vector_norm(tensor.reshape(len(tensor), -1), dim=1, dtype=wide)
    return norms
