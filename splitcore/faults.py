"""Faults that a scenario asks for, and which of them fall in a round. They follow from the seed."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from splitcore.arrays import ByRole
from splitcore.fields import Amount, Count, NoneByName, Section, one_of
from splitcore.seeds import Purpose, generator

ROLES = "device", "edge"
SUDDEN = "kill", "pause", "partition"
"""These strike after the round is planned. The controller knows of the others before."""


class NodeId(NamedTuple):
    role: int
    """0 for a device and 1 for an edge."""
    number: int

    def __str__(self) -> str:
        return f"{ROLES[self.role]}-{self.number}"


class Fault(Section):
    kind: Annotated[str, one_of("kind of fault", (*SUDDEN, "slow", "join", "leave"))]
    """`kill`, `pause`, `partition`, `slow`, `join` or `leave`."""
    node: Annotated[str, Field(pattern=r"^(device|edge)(-\d{1,6})?$")] = "device"
    """One node, such as `edge-0`. `device` or `edge` is each of them, or for `join` a new one."""
    round: Annotated[Count | None, NoneByName] = None
    """When it happens. With a `chance`, the first round in which it may."""
    chance: Annotated[Annotated[Amount, Field(le=1)] | None, NoneByName] = None
    """That it happens to a node in a round."""
    rounds: Annotated[Count | None, NoneByName] = None
    """How long it lasts, if not for good."""
    factor: Annotated[Amount, Field(ge=1)] = 3.0
    """How many times slower `slow` makes a node compute."""

    @model_validator(mode="after")
    def _says_when(self) -> Self:
        if self.round is None and self.chance is None:
            raise ValueError("a fault needs a round or a chance")
        if self.kind == "join" and (self.node not in ROLES or self.rounds):
            raise ValueError("join makes a new node for good; write node: device or node: edge")
        return self

    @property
    def role(self) -> int:
        return ROLES.index(self.node.partition("-")[0])

    @property
    def number(self) -> int | None:
        return int(self.node.partition("-")[2]) if "-" in self.node else None


class Happening(NamedTuple):
    kind: str
    """A fault's, or "return" when one ends."""
    node: NodeId


Afflicted = Mapping[NodeId, tuple[int, float]]
"""By node: which of the scenario's faults it has, and the round in which that ends."""


def advance(
    faults: Sequence[Fault], seed: int, round_number: int, before: Afflicted, counts: ByRole[int]
) -> tuple[Afflicted, list[Happening]]:
    """Who is afflicted in this round, and what has changed. A node has one fault at a time."""
    now = {node: (which, until) for node, (which, until) in before.items() if until > round_number}
    happened = [Happening("return", node) for node in before if node not in now]
    sizes = list(counts)
    for which, fault in enumerate(faults):
        first = fault.round or 1
        if round_number < first or (fault.chance is None and round_number > first):
            continue
        draws = generator(seed, Purpose.FAULT, which, round_number).random(counts[fault.role])
        hit = (draws < (1 if fault.chance is None else fault.chance)).nonzero()[0].tolist()
        if fault.kind == "join" and hit[:1] == [0]:
            happened.append(Happening("join", NodeId(fault.role, sizes[fault.role])))
            sizes[fault.role] += 1
        for number in hit if fault.kind != "join" else ():
            if fault.number in (None, number) and (node := NodeId(fault.role, number)) not in now:
                if Happening("return", node) in happened and fault.chance is not None:
                    continue
                now[node] = which, round_number + (fault.rounds or math.inf)
                happened.append(Happening(fault.kind, node))
    return now, happened


def may_come(faults: Sequence[Fault], round_number: int, afflicted: Afflicted, role: int) -> bool:
    """Whether the scenario can still bring a node of this role, or bring one back."""
    return any(
        node.role == role and faults[which].kind != "slow" and until < math.inf
        for node, (which, until) in afflicted.items()
    ) or any(
        (fault.kind, fault.role) == ("join", role)
        and (fault.chance or (fault.round or 0) > round_number)
        for fault in faults
    )
