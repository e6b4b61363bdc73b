"""The `faults` section of a scenario."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from splitcore.config.fields import Amount, Count, NoneByName, Section, one_of
from splitcore.ids import Role

SUDDEN_FAULTS = "kill", "pause", "partition"
"""The faults that happen after a round is planned. The controller learns of the others before."""


class Fault(Section):
    """A node that fails, slows down, joins or leaves."""

    kind: Annotated[str, one_of("kind of fault", (*SUDDEN_FAULTS, "slow", "join", "leave"))]
    """`kill`, `pause`, `partition`, `slow`, `join` or `leave`."""
    node: Annotated[str, Field(pattern=r"^(device|edge)(-\d{1,6})?$")] = "device"
    """The affected node, such as `edge-0`. `device` or `edge` means every such node, or for `join`
    a new one."""
    round: Annotated[Count | None, NoneByName] = None
    """The round in which the fault happens. With a `chance`, the first round in which it may."""
    chance: Annotated[Annotated[Amount, Field(le=1)] | None, NoneByName] = None
    """The probability of the fault, per node and round."""
    rounds: Annotated[Count | None, NoneByName] = None
    """The number of rounds that the fault lasts. By default it is permanent."""
    factor: Annotated[Amount, Field(ge=1)] = 3.0
    """How many times slower `slow` makes a node compute."""

    @model_validator(mode="after")
    def _has_round_or_chance(self) -> Self:
        if self.round is None and self.chance is None:
            raise ValueError("a fault needs a round or a chance")
        if self.kind == "join" and (self.number is not None or self.rounds):
            raise ValueError("join makes a new node, permanently; write node: device or node: edge")
        return self

    @property
    def role(self) -> Role:
        return Role[self.node.partition("-")[0].upper()]

    @property
    def number(self) -> int | None:
        return int(self.node.partition("-")[2]) if "-" in self.node else None
