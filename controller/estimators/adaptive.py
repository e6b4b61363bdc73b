"""Estimates each node's seconds per FLOP in each context, with change detection.

seconds per FLOP = mean[context, node] * shift[node]. In a new context, a node starts from its
mean in its last context, times its peers' median ratio between the two. A two-sided CUSUM on the
standardised errors detects changes in the shift.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from controller.estimators.hypercube import FIRST_GUESS, cubes_of
from splitcore.arrays import ByRole, Floats, Ints
from splitcore.config.fields import Count, Positive
from splitcore.planning import Estimates

_MIN_NOISE = 0.005
_SLACK = 1.0
"""Errors within this many standard deviations add nothing to the CUSUM."""
_FIRST_SPREAD = 0.3
"""The prior standard deviation of a node's log ratio between contexts about its peers'."""
_HALF_LIFE = 25
"""The half-life, in unobserved rounds, of a node's slow-down."""


@dataclass
class Adaptive:
    """Per-context means with CUSUM change detection. It also reports its standard errors."""

    bins: Count = 10
    """Hypercubes along each dimension of the context."""
    memory: Count = 200
    """The largest effective number of observations in a mean."""
    threshold: Positive = 6.0
    """The CUSUM threshold, in standard deviations. A lower one detects changes sooner."""

    def __post_init__(self) -> None:
        self._roles = ByRole(*(_RoleModel(self, 1 / guess) for guess in FIRST_GUESS))

    def estimate(self, round_number: int, context: ByRole[Floats]) -> ByRole[Estimates]:
        return ByRole(*map(_RoleModel.estimate, self._roles, context, strict=True))

    def observe(self, context: ByRole[Floats], flops_per_s: ByRole[Mapping[int, float]]) -> None:
        for role, own_context, speeds in zip(self._roles, context, flops_per_s, strict=True):
            role.observe(own_context, speeds)

    def relative_errors(self) -> ByRole[Floats]:
        return ByRole(*(role.relative_errors for role in self._roles))

    def state_dict(self) -> dict[str, Any]:
        return {"roles": [role.state_dict() for role in self._roles]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for role, own in zip(self._roles, state["roles"], strict=True):
            role.load_state_dict(own)


class _Average:
    """A running mean of squared errors. The initial guess counts as `weight` samples."""

    def __init__(self, guess: float, weight: float) -> None:
        self.value, self.count = guess, weight

    def add(self, samples: Floats) -> None:
        if len(samples):
            self.count = min(self.count, 30.0 * len(samples) + 100) + len(samples)
            self.value += (samples.sum() - len(samples) * self.value) / self.count


class _RoleModel:
    """The estimator's state for the nodes of one role."""

    def __init__(self, settings: Adaptive, first_guess: float) -> None:
        self._settings, self._first_guess = settings, first_guess
        self._rows: dict[tuple[int, ...], int] = {}
        self._means, self._weights = np.zeros((2, 0, 0))
        """By context and node."""
        self._counts, self._unseen, self._shift, self._best_shift = np.zeros((4, 0))
        self._last = np.zeros(0, int)
        self._sums = np.zeros((3, 2, 0))
        """Shape (3, 2, nodes): the CUSUM, and the summed errors and the number of observations
        since it left zero; for slow-downs and for speed-ups.
        """
        self._noise, self._spread = _Average(0.0, 0), _Average(_FIRST_SPREAD**2, 1)
        self._located: tuple[bytes, Ints] = b"", self._last
        self.relative_errors = np.zeros(0)

    def state_dict(self) -> dict[str, Any]:
        """The keys are part of the checkpoint format."""
        return {
            "contexts": list(self._rows),
            "means": self._means,
            "weights": self._weights,
            "counts": self._counts,
            "unseen": self._unseen,
            "shift": self._shift,
            "best_shift": self._best_shift,
            "last": self._last,
            "sums": self._sums,
            "noise": (self._noise.value, self._noise.count),
            "spread": (self._spread.value, self._spread.count),
            "doubts": self.relative_errors,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rows = {cube: row for row, cube in enumerate(state["contexts"])}
        self._means, self._weights = state["means"].copy(), state["weights"].copy()
        self._counts, self._unseen = state["counts"].copy(), state["unseen"].copy()
        self._shift, self._best_shift = state["shift"].copy(), state["best_shift"].copy()
        self._last, self._sums = state["last"].copy(), state["sums"].copy()
        self._noise, self._spread = _Average(*state["noise"]), _Average(*state["spread"])
        self.relative_errors, self._located = state["doubts"].copy(), (b"", self._last)

    def estimate(self, context: Floats) -> Estimates:
        means, weights = self._expected_means(self._locate(context))
        relative_errors = np.sqrt(self._noise.value * (1 + 1 / np.maximum(weights, 1)))
        self.relative_errors = np.where(
            weights > 0, relative_errors, np.sqrt(self._noise.value + self._spread.value)
        )
        passed = 1 - 0.5 ** (self._unseen / _HALF_LIFE)
        shift = self._shift * (self._best_shift / self._shift) ** passed
        return Estimates(1 / (means * shift), self._counts.copy())

    def observe(self, context: Floats, flops_per_s: Mapping[int, float]) -> None:
        rows = self._locate(context)
        self._unseen += 1
        if not flops_per_s:
            return
        nodes, seconds = np.array(list(flops_per_s)), 1 / np.array(list(flops_per_s.values()))
        means, weights = (each[nodes] for each in self._expected_means(rows))
        errors = np.log(seconds / (means * self._shift[nodes]))
        if (known := weights > 0).any():
            changed, ratios, runs = self._changes(nodes[known], errors[known], weights[known])
            self._shift[changed] *= ratios
            self._best_shift = np.minimum(self._best_shift, self._shift)
            # This round's observation is among the run's, and is counted again below.
            self._weights[:, changed] = np.minimum(self._weights[:, changed], runs - 0.99)
            weights = self._weights[rows[nodes], nodes]
        if (moved := ~known & (self._counts[nodes] > 0)).any():
            deviations = errors[moved] - (np.median(errors[moved]) if moved.sum() > 2 else 0)
            self._spread.add(np.maximum(deviations**2 - self._noise.value, 1e-4))
            weights = np.where(moved, min(self._noise.value / self._spread.value, 5), weights)
        weights = np.minimum(weights + 1, self._settings.memory)
        self._means[rows[nodes], nodes] = means + (seconds / self._shift[nodes] - means) / weights
        self._weights[rows[nodes], nodes] = weights
        self._counts[nodes] += 1
        self._unseen[nodes], self._last[nodes] = 0, rows[nodes]

    def _changes(self, nodes: Ints, errors: Floats, weights: Floats) -> tuple[Ints, Floats, Floats]:
        """The nodes that have changed, by what ratio, and how many observations say so."""
        squares = errors**2 / (1 + 1 / weights)
        settled = self._noise.count >= 10
        variance = max(self._noise.value, _MIN_NOISE**2)
        # Clip the errors, so that a change does not inflate the noise but noise can still grow.
        self._noise.add(np.minimum(squares, 9 * (variance if settled else 2 * np.median(squares))))
        scores = errors / np.sqrt(variance * (1 + 1 / weights)) * settled
        sums = self._sums[:, :, nodes]
        sums[0] += np.array([scores, -scores]) - _SLACK
        sums[1] += errors
        sums[2] += 1
        sums *= sums[0] > 0
        directions, changed = (sums[0] > self._settings.threshold).nonzero()
        # One error that is enough by itself marks the moment of the change.
        sudden = abs(scores[changed]) > self._settings.threshold / 2 + _SLACK
        runs = np.where(sudden, 1, sums[2, directions, changed])
        ratios = np.exp(np.where(sudden, errors[changed], sums[1, directions, changed]) / runs)
        sums[:, :, changed] = 0
        self._sums[:, :, nodes] = sums
        return nodes[changed], ratios, runs

    def _expected_means(self, rows: Ints) -> tuple[Floats, Floats]:
        """Each node's mean in its context, or the best guess at it, and its weight there."""
        nodes = np.arange(len(rows))
        means, weights = self._means[rows, nodes], self._weights[rows, nodes]
        if weights.all():
            return means, weights
        seen = self._counts > 0
        for now, then in {
            *zip(*(r[seen & (weights == 0)] for r in (rows, self._last)), strict=True)
        }:
            peers = self._weights[[now, then]].all(axis=0)
            ratios = self._means[now, peers] / self._means[then, peers]
            these = seen & (weights == 0) & (rows == now) & (self._last == then)
            means[these] = self._means[then, these] * (np.median(ratios) if peers.any() else 1)
        means[~seen] = np.median((means * self._shift)[seen]) if seen.any() else self._first_guess
        return means, weights

    def _locate(self, context: Floats) -> Ints:
        """Each node's context, as a row of the tables, which grow to fit."""
        if (key := context.tobytes()) != self._located[0]:
            cubes, own = np.unique(
                cubes_of(context, self._settings.bins), axis=0, return_inverse=True
            )
            rows = [self._rows.setdefault(tuple(cube), len(self._rows)) for cube in cubes.tolist()]
            self._located = key, np.array(rows)[own.ravel()]
            more = (0, len(self._rows) - len(self._means)), (0, len(context) - len(self._counts))
            self._means, self._weights = np.pad(self._means, more), np.pad(self._weights, more)
            self._counts, self._unseen = np.pad([self._counts, self._unseen], ((0, 0), more[1]))
            shifts = [self._shift, self._best_shift]
            self._shift, self._best_shift = np.pad(shifts, ((0, 0), more[1]), constant_values=1)
            self._last = np.pad(self._last, more[1])
            self._sums = np.pad(self._sums, ((0, 0), (0, 0), more[1]))
        return self._located[1]
