"""The training schemes, as sets of flags. Blocks count from 1, and cut i follows block i."""

from dataclasses import dataclass

Cuts = tuple[int, ...]
"""(i, j) puts blocks i+1..j on the edge, and (i,) all after i. () leaves all on the device."""

Blocks = tuple[int, ...]


@dataclass(frozen=True)
class Scheme:
    """The flags that tell one scheme from another. `ScheduleBuilder` turns them into steps."""

    cut_counts: tuple[int, ...]
    """How many cuts a device may make."""
    shared_body: bool = False
    """One body is updated with the devices' mean gradient, instead of averaging copies."""
    private_parts: bool = False
    """Heads and tails stay on their devices, instead of being averaged each round."""
    takes_turns: bool = False
    """An edge's devices train in sequence, each continuing from the previous one's model."""

    @property
    def sends_labels(self) -> bool:
        """With one cut the model ends on the edge, which then needs them for the loss."""
        return self.cut_counts == (1,)

    @property
    def averages(self) -> bool:
        """Every device trains a fresh copy, with fresh optimizer state. Otherwise state is kept."""
        return not (self.private_parts or self.takes_turns)


SCHEMES = {
    "fl": Scheme(cut_counts=(0,)),
    "sl": Scheme(cut_counts=(1,), takes_turns=True),
    "psl": Scheme(cut_counts=(1,), shared_body=True, private_parts=True),
    "sfl": Scheme(cut_counts=(1,)),
    "u-psl": Scheme(cut_counts=(2,), shared_body=True, private_parts=True),
    "u-sfl": Scheme(cut_counts=(2,)),
    "sd-hfsl": Scheme(cut_counts=(2, 0)),
}


def parts(cuts: Cuts, length: int) -> tuple[Blocks, Blocks, Blocks]:
    """The head, the body and the tail of a model with this many blocks."""
    i, j = (*cuts, length, length)[:2]
    blocks = tuple(range(1, length + 1))
    return blocks[:i], blocks[i:j], blocks[j:]
