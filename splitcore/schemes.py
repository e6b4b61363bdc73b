"""Schemes are switches on one engine. Blocks count from 1, and a cut at i falls after block i."""

from dataclasses import dataclass

Cuts = tuple[int, ...]
"""(i, j) puts blocks i+1..j on the edge. () leaves the whole model on the device."""

Blocks = tuple[int, ...]


@dataclass(frozen=True)
class Scheme:
    cut_counts: tuple[int, ...]
    """How many cuts a device may make."""
    shared_body: bool
    """One body steps on the devices' mean gradient, instead of a copy for each being averaged."""
    private_parts: bool
    """Heads and tails stay on their devices, instead of being averaged each round."""


SCHEMES = {
    "u-psl": Scheme(cut_counts=(2,), shared_body=True, private_parts=True),
    "sd-hfsl": Scheme(cut_counts=(2, 0), shared_body=False, private_parts=False),
}


def parts(cuts: Cuts, length: int) -> tuple[Blocks, Blocks, Blocks]:
    """The head, the body and the tail of a model with this many blocks."""
    i, j = (*cuts, length, length)[:2]
    blocks = tuple(range(1, length + 1))
    return blocks[:i], blocks[i:j], blocks[j:]
