"""Clipping and Gaussian noise on what a device sends, sample by sample."""

import torch
from torch import Tensor


def veiled(tensors: dict[str, Tensor], norm: float | None, noise: float) -> dict[str, Tensor]:
    """Each sample's values, over all these tensors, are scaled down to that norm at most.

    Clipping is differentiable, so a head learns through it. Integer tensors pass as they are.
    """
    floats = {name: t for name, t in tensors.items() if t.is_floating_point()}
    if norm is None or not floats:
        return tensors
    rows = torch.cat([t.reshape(len(t), -1) for t in floats.values()], dim=1)
    factors = norm / rows.norm(dim=1).clamp(min=norm)
    clipped = {name: t * factors.view(-1, *[1] * (t.dim() - 1)) for name, t in floats.items()}
    if noise:
        clipped = {name: t + noise * norm * torch.randn_like(t) for name, t in clipped.items()}
    return tensors | clipped
