"""Algorithm 1 of the SD-HFSL paper: a node's speed is its mean so far in contexts like this one.

The context space is cut into hypercubes, and each node has a mean and a count in each (eq. 29-30).
Every observation is stored, whether the planner was exploring or not.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from splitcore.arrays import ByRole, Floats, Ints, Mask
from splitcore.config.fields import Count
from splitcore.planning import Estimates

FIRST_GUESS = ByRole(devices=1e9, edges=100e9)


def cubes_of(context: Floats, bins: int) -> Ints:
    """Each node's hypercube, as a bin index per dimension. Shape (nodes, features)."""
    return np.minimum(context * bins + 1e-9, bins - 1).astype(np.int64)


@dataclass
class Hypercube:
    """Each node's mean speed in each hypercube of the context space."""

    bins: Count = 10
    """Hypercubes along each dimension of the context."""

    def __post_init__(self) -> None:
        self._tables = ByRole(*(_Table(self.bins, guess) for guess in FIRST_GUESS))

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        return ByRole(*map(_Table.estimate, self._tables, context, strict=True))

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        for table, own_context, speeds in zip(self._tables, context, flops_per_s, strict=True):
            table.observe(own_context, speeds)

    def state_dict(self) -> dict[str, Any]:
        return {"roles": [table.state_dict() for table in self._tables]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for table, own in zip(self._tables, state["roles"], strict=True):
            table.load_state_dict(own)


class _Table:
    """One role's observations. Each hypercube has speed sums and counts, shape (2, nodes)."""

    def __init__(self, bins: int, first_guess: float) -> None:
        self._bins, self._first_guess = bins, first_guess
        self._cubes: dict[tuple[int, ...], Floats] = {}
        self._located: tuple[bytes, list[tuple[Floats, Mask | slice]]] = b"", []

    def state_dict(self) -> dict[tuple[int, ...], Floats]:
        return dict(self._cubes)

    def load_state_dict(self, state: Mapping[tuple[int, ...], Floats]) -> None:
        self._cubes = {corner: cube.copy() for corner, cube in state.items()}
        self._located = b"", []

    def estimate(self, context: Floats) -> Estimates:
        sums, counts = here = np.zeros((2, len(context)))
        for cube, nodes in self._locate(context):
            here[:, nodes] = cube[:, nodes]
        if counts.all():
            return Estimates(sums / counts, counts)
        return Estimates(np.divide(sums, counts, out=self._guesses(), where=counts > 0), counts)

    def observe(self, context: Floats, flops_per_s: Mapping[int, float]) -> None:
        seen = np.zeros((2, len(context)))
        seen[0, list(flops_per_s)] = list(flops_per_s.values())
        seen[1, list(flops_per_s)] = 1
        for cube, nodes in self._locate(context):
            cube[:, nodes] += seen[:, nodes]

    def _guesses(self) -> Floats:
        """For a node's first visit to a hypercube: its mean elsewhere, or else its peers'."""
        sums, counts = np.sum(list(self._cubes.values()), axis=0)
        peers = sums.sum() / counts.sum() if counts.any() else self._first_guess
        guesses: Floats = np.divide(sums, counts, out=np.full(len(sums), peers), where=counts > 0)
        return guesses

    def _locate(self, context: Floats) -> list[tuple[Floats, Mask | slice]]:
        """Each hypercube that holds some node now, and which nodes it holds."""
        if (key := context.tobytes()) != self._located[0]:
            corners = cubes_of(context, self._bins)
            for corner, cube in self._cubes.items():  # nodes may have joined
                self._cubes[corner] = np.pad(cube, ((0, 0), (0, len(context) - cube.shape[1])))
            found: list[tuple[Floats, Mask | slice]] = []
            for corner in set(map(tuple, corners.tolist())):
                cube = self._cubes.setdefault(corner, np.zeros((2, len(context))))
                nodes = (corners == corner).all(axis=1)
                found.append((cube, slice(None) if nodes.all() else nodes))
            self._located = key, found
        return self._located[1]
