"""Derives the planners' cost arrays from the step lists that workers execute."""

from collections.abc import Sequence

import numpy as np

from splitcore.arrays import Floats
from splitcore.schedule.builder import DeviceKind, ScheduleBuilder
from splitcore.schedule.schemes import Cuts
from splitcore.schedule.steps import LINKS, StepList
from splitcore.schedule.timeline import earliest_start

_COLUMNS = {"device": 0, "edge": 1, "up": 2, "down": 3}
"""The last column counts the transfers that pay the link's delay."""
_DELAY_COLUMN = np.array([0, 0, 0, 0, 1])
_PRICES = 10 ** np.random.default_rng(0).uniform([-1.5] * 4 + [-3], 0, (256, 5))
"""Random seconds per unit of each resource, relative to its total in a step list."""
_TOLERANCE = 0.005


def totals(
    builder: ScheduleBuilder, options: Sequence[Cuts], kinds: Sequence[DeviceKind]
) -> Floats:
    """Each resource's total over a round. Shape (5, device kinds, cuts)."""
    sums = [
        [_amounts(builder.step_list(cuts, kind)).sum(axis=0) for cuts in options] for kind in kinds
    ]
    return np.array(sums).transpose(2, 0, 1)


def routes(
    builder: ScheduleBuilder, options: Sequence[Cuts], kinds: Sequence[DeviceKind], whole: Floats
) -> Floats:
    """Totals along each candidate critical path. Shape (5, paths, device kinds, cuts).

    Local steps are identical and sequential, so one local step's critical path serves for all.
    """
    count = builder.scenario.train.local_steps
    found = [
        whole[:, row, column] + count * (_critical_paths(step) - _amounts(step).sum(axis=0))
        for row, kind in enumerate(kinds)
        for column, cuts in enumerate(options)
        for step in [builder.local_step(cuts, kind)]
    ]
    most = max(map(len, found))
    padded = np.array([each[np.arange(most) % len(each)] for each in found])
    sums: Floats = np.maximum(padded, 0).reshape(len(kinds), len(options), most, -1)
    return sums.transpose(3, 2, 0, 1)


def _amounts(step_list: StepList) -> Floats:
    amounts = np.zeros((len(step_list), 5))
    for row, step in enumerate(step_list):
        if step.charged and step.work_or_bytes:
            amounts[row, _COLUMNS[step.resource]] = step.work_or_bytes
            amounts[row, -1] = step.resource in LINKS
    return amounts


def _critical_paths(step_list: StepList) -> Floats:
    """Find the critical path at each of `_PRICES`, and keep a few that are within `_TOLERANCE`
    of it at every price. Shape (paths, 5).
    """
    amounts = _amounts(step_list)
    prices = _PRICES / np.maximum(amounts.sum(axis=0), 1e-100) * amounts.any(axis=0)

    def longer(one: Floats, other: Floats) -> Floats:
        return np.where((np.einsum("pr,pr->p", other - one, prices) > 0)[:, None], other, one)

    origin = np.zeros(prices.shape)
    ends: list[Floats] = []
    releases: list[Floats] = []
    for step, amount in zip(step_list, amounts, strict=True):
        ends.append(earliest_start(step, ends, releases, origin, longer) + amount)
        # A transfer frees its link one propagation delay before it ends.
        releases.append(ends[-1] - amount * _DELAY_COLUMN)
    distinct = np.unique(ends[-1], axis=0)
    lengths = distinct @ prices.T
    lengths /= lengths.max(axis=0)
    kept, reached = [], np.zeros(len(prices))
    while reached.min() < 1 - _TOLERANCE:
        kept.append(np.maximum(lengths, reached).sum(axis=1).argmax())
        reached = np.maximum(reached, lengths[kept[-1]])
    longest: Floats = distinct[kept]
    return longest
