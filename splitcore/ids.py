"""The two roles of node, and the id of a node."""

from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    """The kind of a node. Its value indexes a `ByRole`, and is part of seeds and checkpoints."""

    DEVICE = 0
    EDGE = 1

    @property
    def label(self) -> str:
        """The role as scenarios, records and messages write it: `device` or `edge`."""
        return self.name.lower()


class NodeId(NamedTuple):
    """A device or an edge, numbered from 0 within its role. It prints as in `edge-0`."""

    role: Role
    number: int

    def __str__(self) -> str:
        return f"{self.role.label}-{self.number}"
