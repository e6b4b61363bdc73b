import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planners.lscra import Even, EvenSecond, Lscra
from situations import random_situation, seconds, times

seeds = st.integers(0, 2**32)


def least_round_s(situation, devices, edge, cuts):
    """Bisection on the round time: it is reachable when the shares it needs fit in the edge."""
    local = np.array([seconds(situation, d, edge, cuts, math.inf) for d in devices])
    work = situation.costs.edge_flops[devices, situation.cuts.index(cuts)]
    work = work / situation.edges.flops_per_s[edge]
    low, high = local.max(), local.max() + work.sum()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if (work / (middle - local)).sum() <= 1 else (middle, high)
    return high


@given(seeds, st.integers(1, 12), st.integers(1, 3))
def test_each_cluster_equals_a_search_of_every_cut_pair(seed, devices, edges):
    situation = random_situation(seed, devices, edges)
    plan = Lscra().plan(situation)
    assert len(plan) == devices
    for edge in {assignment.edge for assignment in plan.values()}:
        cluster = [device for device in plan if plan[device].edge == edge]
        best = min(least_round_s(situation, cluster, edge, cuts) for cuts in situation.cuts)
        assert sum(plan[device].share for device in cluster) == pytest.approx(1)
        # Lemma 1: they all finish together.
        assert [times(situation, plan)[d] for d in cluster] == pytest.approx([best] * len(cluster))


@given(seeds, st.integers(1, 12))
def test_the_benchmarks_take_the_best_and_second_best_cuts_with_even_shares(seed, devices):
    situation = random_situation(seed, devices)
    everyone = list(range(devices))
    ranked = sorted(situation.cuts, key=lambda cuts: least_round_s(situation, everyone, 0, cuts))
    for planner, cuts in (Even(), ranked[0]), (EvenSecond(), ranked[:2][-1]):
        assert set(planner.plan(situation).values()) == {(0, cuts, None, None)}


@given(seeds)
def test_it_equals_brute_force_over_cuts_and_a_fine_grid_of_shares(seed):
    situation = random_situation(seed, devices=2)
    grid = 1 / (1 + np.exp(np.linspace(-16, 16, 40_000)))
    brute = min(
        np.maximum(seconds(situation, 0, 0, c, grid), seconds(situation, 1, 0, c, 1 - grid)).min()
        for c in situation.cuts
    )
    planned = max(times(situation, Lscra().plan(situation)).values())
    assert brute * (1 - 1e-3) <= planned <= brute * (1 + 1e-9)


@given(seeds, st.integers(1, 12), st.integers(1, 4), st.floats(0.05, 5), st.booleans())
def test_its_plans_keep_to_capacity_and_deadline(seed, devices, capacity, deadline_s, shared):
    situation = random_situation(
        seed, devices, 2, capacity=capacity, deadline_s=deadline_s, shared=shared
    )
    plan = Lscra().plan(situation)
    # The association ignores the deadline. An edge is used if one of its devices can meet it alone.
    association = Lscra().plan(dataclasses.replace(situation, deadline_s=math.inf))
    assert len(association) == min(devices, 2 * capacity)
    assert {a.edge for a in plan.values()} == {
        a.edge
        for device, a in association.items()
        if any(seconds(situation, device, a.edge, c, 1) <= deadline_s for c in situation.cuts)
    }
    assert all(time <= deadline_s * (1 + 1e-9) for time in times(situation, plan).values())
    assert all(load <= capacity for load in Counter(a.edge for a in plan.values()).values())
