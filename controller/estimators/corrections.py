"""How much longer each block, and each codec, takes than its FLOPs say.

A step takes its node's slowness times the sum of its terms' corrected FLOPs. The slowness is taken
from that same round, so only the proportions between a node's steps teach anything here. The
corrections are the least-squares fit to those, held near the profile's own timings.
"""

from collections.abc import Sequence

import numpy as np

from splitcore.planning import Timed
from splitcore.profile import Corrections, Term

_PRIOR_WEIGHT = 0.3
_KEPT = 0.98
"""Of the evidence, from one round to the next."""
_LONGEST_WAIT = 32
"""New corrections are published after 1, 2, 4... rounds, since each one remakes the cost arrays."""


class WorkModel:
    def __init__(self) -> None:
        self._rounds = 0
        self._normal, self._target, self._factors = np.zeros((0, 0)), np.zeros(0), np.zeros(0)
        self._published: Corrections = {}

    def learn(self, profiled: Corrections, steps: Sequence[Timed]) -> Corrections:
        """The same object as last time, unless there is news."""
        if not self._published:
            self._published, size = profiled, len(profiled)
            self._normal, self._target = np.zeros((size, size)), np.zeros(size)
            self._factors = np.ones(size)
        if not steps:
            return self._published
        columns: dict[Term, int] = {term: column for column, term in enumerate(profiled)}
        work = np.zeros((len(steps), len(columns)))
        for row, step in enumerate(steps):
            for term, flops in step.flops.items():
                work[row, columns[term]] = flops * profiled[term]
        seconds = np.array([step.seconds for step in steps])
        nodes = np.unique([2 * step.node + step.role for step in steps], return_inverse=True)[1]
        believed = work @ self._factors
        slowness = np.bincount(nodes, seconds) / np.bincount(nodes, believed)
        # A step's relative error counts for as much as the step is of its node's time.
        weights = 1 / (believed * np.bincount(nodes, believed)[nodes])
        self._normal = _KEPT * self._normal + (work.T * weights) @ work
        self._target = _KEPT * self._target + (work.T * weights) @ (seconds / slowness[nodes])
        prior = _PRIOR_WEIGHT * np.maximum(self._normal.diagonal(), 1e-9) / self._evidence()
        fitted = np.linalg.solve(self._normal + np.diag(prior), self._target + prior)
        self._factors = np.clip(fitted, 0.05, 100)
        if self._rounds % _LONGEST_WAIT == 0 or self._rounds.bit_count() == 1:
            factors = zip(profiled.items(), self._factors.tolist(), strict=True)
            self._published = {term: first * factor for (term, first), factor in factors}
        return self._published

    def _evidence(self) -> float:
        """Count this round, and return how many rounds the sums stand for."""
        self._rounds += 1
        return (1 - _KEPT**self._rounds) / (1 - _KEPT)
