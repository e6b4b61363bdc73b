"""The best plan for a small situation, by trying every assignment. It shares no code with joint."""

import dataclasses
import itertools
import math

import numpy as np

from situations import random_situation

KINDS = ["apart", "edge", "medium", "both", "turns", "turns and medium"]
"""What the devices share."""


def small_situation(seed, kind):
    draws = np.random.default_rng([seed, 1])
    devices, edges = [(4, 1), (3, 2), (4, 2), (3, 3)][seed % 4]
    situation = random_situation(
        seed,
        devices,
        edges,
        unsplit=seed % 3 == 0,
        capacity=[None, 2][draws.integers(2)],
        shared=kind in ("edge", "both"),
    )
    kept = sorted(draws.permutation(len(situation.cuts))[:5])
    typical_s = np.median(situation.seconds(2).min(axis=(1, 2)))
    return dataclasses.replace(
        situation.among(kept),
        takes_turns="turns" in kind,
        even_airtime=1 / devices if kind in ("medium", "both", "turns and medium") else None,
        deadline_s=[math.inf, typical_s * draws.uniform(0.8, 2)][draws.integers(2)],
    )


def best(situation):
    """The most participants, and their least round time."""
    devices, edges, options = situation.local_s.shape
    choices = [(-1, 0), *itertools.product(range(edges), range(options))]
    edge, option = np.array(list(itertools.product(choices, repeat=devices))).transpose(2, 0, 1)
    on = edge[..., None] == np.arange(edges)
    at, scheduled = (np.arange(devices), edge, option), edge >= 0
    link, work = situation.transfer_s[at] * scheduled, situation.edge_s[at] * scheduled
    fixed = situation.local_s[at] * scheduled - link
    if not situation.shared:
        fixed, work = fixed + work, 0 * work
    if situation.even_airtime:
        link = link * situation.even_airtime
    else:
        fixed, link = fixed + link, 0 * link

    def by_edge(values):
        return np.einsum("sd,sde->se", values, on)

    low, high = fixed.max(axis=1), 10 * (fixed + work + devices * link).sum(axis=1) + 1e-9
    for _ in range(40):
        middle = (low + high)[:, None] / 2
        if situation.takes_turns:
            a, b, c = by_edge(fixed / middle), 0, by_edge(np.sqrt(link / middle))
        else:
            slack = middle - fixed + 1e-300
            a, b, c = (by_edge(x / slack) for x in (work, link, np.sqrt(work * link)))
        fits = (a < 1).all(axis=1) & ((b + c * c / np.maximum(1 - a, 1e-30)).sum(axis=1) <= 1)
        low, high = np.where(fits, low, middle[:, 0]), np.where(fits, middle[:, 0], high)
    allowed = (on.sum(axis=1) <= situation.capacity).all(axis=1) & (high <= situation.deadline_s)
    most = scheduled.sum(axis=1)[allowed].max()
    return most, high[allowed & (scheduled.sum(axis=1) == most)].min()
