"""A model's profile: the FLOPs, times and tensor sizes of each block."""

import itertools
from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from splitcore.arrays import Floats
from splitcore.config.fields import Count, Section
from splitcore.config.hardware import OperatorKind
from splitcore.schedule.schemes import Blocks, Cuts, Scheme, parts

MAX_BLOCKS = 300


class CodecCost(NamedTuple):
    """A lossy codec's size and work per tensor element."""

    bytes_per_value: float
    encode_flops: float
    decode_flops: float
    name: str = ""
    """The codec with its options, as a profile's timing names it."""


class Affine(NamedTuple):
    """A quantity equal to max(fixed + per_sample * samples, 0)."""

    fixed: float
    per_sample: float

    def at(self, samples: float) -> float:
        return max(self.fixed + self.per_sample * samples, 0.0)


class OperatorCount(NamedTuple):
    """The operators of one kind in one pass through a block."""

    calls: Affine
    flops: Affine
    bytes: Affine

    def at(self, samples: float) -> list[float]:
        return [each.at(samples) for each in self]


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
    largest_trainable_bytes: NonNegativeInt = Field(
        default_factory=lambda given: given.get("trainable_bytes", 0)
    )
    """The size of the block's largest trainable tensor."""
    saved_bytes: Affine = Field(
        default_factory=lambda given: Affine(0, given.get("output_bytes", 0))
    )
    """Memory that the forward pass saves for the backward pass."""
    temporary_bytes: Annotated[tuple[Affine, ...], Field(min_length=1)] = Field(
        default_factory=lambda given: (
            Affine(given.get("trainable_bytes", 0), given.get("gradient_bytes", 0)),
        )
    )
    """The maximum of these is the block's further memory while it runs, gradients included."""
    shows_samples: bool = Field(default=False, exclude_if=lambda shows: not shows)
    """No layer up to this block mixes features, so the first cut may not follow it."""
    forward_s: NonNegativeFloat | None = None
    """CPU seconds per sample at the timing's batch size, as is backward_s."""
    backward_s: NonNegativeFloat | None = None
    forward_operators: Mapping[OperatorKind, OperatorCount] | None = None
    backward_operators: Mapping[OperatorKind, OperatorCount] | None = None


class Timing(Section):
    """How the blocks' times were measured, and the times of other work."""

    host_flops_per_s: PositiveFloat
    """The measuring host's speed on the reference workload."""
    batch_size: Count
    backward_call_s: NonNegativeFloat = 0.0
    """What starting a backward pass takes, however many blocks it has."""
    seconds: Mapping[str, Mapping[int, tuple[NonNegativeFloat, ...]]] = frozendict()
    """By operation, batch size and block. Batch size 0 is for work on the weights alone."""


class Profile(Section):
    """The costs of a model's blocks, in order, and the constraints on its cuts."""

    blocks: Annotated[tuple[Block, ...], Field(min_length=1, max_length=MAX_BLOCKS)]
    input_bytes: NonNegativeFloat = 0
    """Per sample."""
    label_bytes: NonNegativeFloat = 8
    """Per sample. Labels go to the edge when there is only one cut."""
    value_bytes: Annotated[int, Field(ge=1)] = 4
    """The size of one of the model's floats, before any codec."""
    tied: tuple[Blocks, ...] = ()
    """Groups of blocks that share weights. Each group must stay on one side of the cuts."""
    timing: Timing | None = None
    micro_batch_cost: float | None = Field(default=None, exclude=True)
    """Run folders of format 1 may have it. It is not used."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not any(block.forward_flops + block.backward_flops for block in self.blocks):
            raise ValueError("every block has zero FLOPs")
        for operation, by_size in self.timing.seconds.items() if self.timing else ():
            if not by_size or any(len(each) != len(self.blocks) for each in by_size.values()):
                raise ValueError(f"timing: {operation} needs a time for each of the blocks")
        return self

    @property
    def has_times(self) -> bool:
        timed = (None not in (block.forward_s, block.backward_s) for block in self.blocks)
        return self.timing is not None and all(timed)

    def measured_seconds(self, operation: str, samples: int) -> Floats:
        """By block. Between two measured batch sizes the time is linear, and beyond the largest it
        is proportional to the size. Below the smallest, it continues the line to the next."""
        assert self.timing is not None
        known: dict[int, Floats] = {
            s: np.array(each) for s, each in self.timing.seconds.get(operation, {}).items()
        }
        if operation in ("forward", "backward"):
            per_sample = np.array([getattr(block, f"{operation}_s") for block in self.blocks])
            known[self.timing.batch_size] = self.timing.batch_size * per_sample
        if 0 in known or not known:
            return known.get(0, np.zeros(len(self.blocks)))
        sizes = sorted(known)
        if samples >= sizes[-1] or len(sizes) == 1:
            return np.multiply(known[sizes[-1]], samples / sizes[-1])
        low, high = next(pair for pair in itertools.pairwise(sizes) if samples < pair[1])
        line: Floats = known[low] + (known[high] - known[low]) * (samples - low) / (high - low)
        if samples < low:
            line = np.clip(line, known[low] * samples / low, known[low])
        return line

    def legal_cuts(self, scheme: Scheme, least_head: int = 1, least_tail: int = 1) -> list[Cuts]:
        length = len(self.blocks)
        return [
            cuts
            for count in scheme.cut_counts
            for cuts in itertools.combinations(range(least_head, length), count)
            if not (cuts and self.blocks[cuts[0] - 1].shows_samples)
            and self._keeps_ties(cuts)
            and (count < 2 or length - cuts[1] >= least_tail)
        ]

    def weight_bytes(self, blocks: Blocks, state_slots: int) -> int:
        chosen = (self.blocks[block - 1] for block in blocks)
        return sum(each.weight_bytes + state_slots * each.trainable_bytes for each in chosen)

    def _keeps_ties(self, cuts: Cuts) -> bool:
        _, body, _ = parts(cuts, len(self.blocks))
        return all(len({block in body for block in group}) == 1 for group in self.tied)
