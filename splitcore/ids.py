"""The two roles of node, and the id of a node."""

from typing import NamedTuple

ROLES = "device", "edge"


class NodeId(NamedTuple):
    role: int
    """0 for a device and 1 for an edge."""
    number: int

    def __str__(self) -> str:
        return f"{ROLES[self.role]}-{self.number}"
