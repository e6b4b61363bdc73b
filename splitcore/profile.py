"""A model as planners and the simulated clock see it: what each block costs and what it emits."""

import itertools
from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from splitcore.fields import Section
from splitcore.schemes import Blocks, Cuts, Scheme, parts

MAX_BLOCKS = 300

Term = tuple[str, int | str]
"""A kind of work: a block "forward" or "backward", or a leg to "encode" or "decode"."""
Corrections = Mapping[Term, float]
"""How many times longer each kind takes than its FLOPs say."""


class Coding(NamedTuple):
    """What a lossy codec costs for each value."""

    bytes_per_value: float
    encode_flops: float
    decode_flops: float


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
    value_bytes: Annotated[int, Field(ge=1)] = 4
    """Of one float in the model, which is what a codec starts from."""
    micro_batch_cost: Annotated[float, Field(gt=0)] | None = None
    """How many times longer a sample took in a micro-batch, on the host that made the profile."""
    tied: tuple[Blocks, ...] = ()
    """Groups of blocks that share weights, which no cut may part between device and edge."""

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not any(block.forward_flops + block.backward_flops for block in self.blocks):
            raise ValueError("every block has zero FLOPs")
        return self

    def legal_cuts(self, scheme: Scheme, least_head: int = 1, least_tail: int = 1) -> list[Cuts]:
        length = len(self.blocks)
        return [
            cuts
            for count in scheme.cut_counts
            for cuts in itertools.combinations(range(least_head, length), count)
            if self._keeps_ties(cuts) and (count < 2 or length - cuts[1] >= least_tail)
        ]

    def weight_bytes(self, blocks: Blocks, state_slots: int) -> int:
        chosen = (self.blocks[block - 1] for block in blocks)
        return sum(each.weight_bytes + state_slots * each.trainable_bytes for each in chosen)

    def _keeps_ties(self, cuts: Cuts) -> bool:
        _, body, _ = parts(cuts, len(self.blocks))
        return all(len({block in body for block in group}) == 1 for group in self.tied)
