"""A model as planners and the simulated clock see it: what each block costs and what it emits."""

import itertools
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from splitcore.fields import Section
from splitcore.schemes import Blocks, Cuts, Scheme, parts

MAX_BLOCKS = 300


class Block(Section):
    """FLOPs, output and gradient are per sample."""

    name: str = ""
    forward_flops: NonNegativeFloat
    backward_flops: NonNegativeFloat
    output_bytes: NonNegativeFloat
    weight_bytes: NonNegativeInt
    gradient_bytes: NonNegativeFloat = Field(
        default_factory=lambda given: given.get("output_bytes", 0)
    )
    """Less than the output where some of it needs no gradient: a mask, or a frozen head's."""
    trainable_bytes: NonNegativeInt = Field(
        default_factory=lambda given: given.get("weight_bytes", 0)
    )
    """The weights that an optimizer keeps state for."""
    forward_s: NonNegativeFloat | None = None
    """CPU seconds per sample on the host that made the profile, as is backward_s."""
    backward_s: NonNegativeFloat | None = None


class Profile(Section):
    blocks: Annotated[tuple[Block, ...], Field(min_length=1, max_length=MAX_BLOCKS)]
    label_bytes: NonNegativeFloat = 8
    """Per sample. Labels go to the edge when there is only one cut."""
    tied: tuple[Blocks, ...] = ()
    """Groups of blocks that share weights, which no cut may part between device and edge."""

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not any(block.forward_flops + block.backward_flops for block in self.blocks):
            raise ValueError("every block has zero FLOPs")
        return self

    def legal_cuts(self, scheme: Scheme) -> list[Cuts]:
        return [
            cuts
            for count in scheme.cut_counts
            for cuts in itertools.combinations(range(1, len(self.blocks)), count)
            if self._keeps_ties(cuts)
        ]

    def weight_bytes(self, blocks: Blocks, state_slots: int) -> int:
        chosen = (self.blocks[block - 1] for block in blocks)
        return sum(each.weight_bytes + state_slots * each.trainable_bytes for each in chosen)

    def _keeps_ties(self, cuts: Cuts) -> bool:
        _, body, _ = parts(cuts, len(self.blocks))
        return all(len({block in body for block in group}) == 1 for group in self.tied)
