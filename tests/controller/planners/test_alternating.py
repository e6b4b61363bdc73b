import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planners.association import IDLE, kuhn_munkres
from controller.planners.sd_hfsl import Alternating, Matching
from situations import random_situation, seconds, times
from splitcore.planning import Estimates

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 5), st.integers(1, 3), st.integers(1, 3))
def test_association_equals_brute_force(seed, devices, edges, capacity):
    situation = random_situation(seed, devices, edges, capacity=capacity, shared=False)
    worth = np.random.default_rng(seed).uniform(-0.3, 1, (devices, edges)).clip(0)

    def total(choice):
        return sum(worth[device, edge] for device, edge in enumerate(choice) if edge != IDLE)

    best = max(
        total(choice)
        for choice in itertools.product(range(IDLE, edges), repeat=devices)
        if all(choice.count(edge) <= capacity for edge in range(edges))
    )
    assert total(kuhn_munkres(situation, lambda _: worth)) == pytest.approx(best)


@given(seeds, st.integers(1, 12), st.integers(1, 4), st.floats(0.05, 5), st.booleans())
def test_its_plans_keep_to_capacity_and_deadline(seed, devices, capacity, deadline_s, shared):
    situation = random_situation(
        seed, devices, 3, unsplit=True, capacity=capacity, deadline_s=deadline_s, shared=shared
    )
    plan = Alternating().plan(situation)
    choices = itertools.product(range(devices), range(3), situation.cuts)
    assert bool(plan) == any(seconds(situation, *choice, 1) <= deadline_s for choice in choices)
    assert all(time <= deadline_s for time in times(situation, plan).values())
    assert all(load <= capacity for load in Counter(a.edge for a in plan.values()).values())


@given(seeds, st.integers(1, 8))
def test_with_room_for_all_each_device_gets_its_best_edge_and_cuts(seed, devices):
    situation = random_situation(seed, devices, 3, unsplit=True, shared=False)
    options = list(itertools.product(range(3), situation.cuts))
    best = {d: min(seconds(situation, d, *option, 1) for option in options) for d in range(devices)}
    assert times(situation, Alternating().plan(situation)) == pytest.approx(best)


@given(seeds)
def test_an_unexplored_edge_gets_a_split_device_however_slow_it_is_thought_to_be(seed):
    situation = random_situation(seed, 4, 2, unsplit=True)
    edges = Estimates(np.array([1e11, 1.0]), np.array([9.0, 0.0]))
    plan = Alternating().plan(dataclasses.replace(situation, edges=edges))
    assert sum(1 for edge, cuts, *_ in plan.values() if edge == 1 and cuts) == 1


@given(seeds, st.integers(1, 4), st.integers(1, 3), st.integers(1, 2), st.floats(0.05, 5))
def test_matching_equals_brute_force_over_edges_and_cuts(
    seed, devices, edges, capacity, deadline_s
):
    situation = random_situation(
        seed, devices, edges, unsplit=True, capacity=capacity, shared=False, deadline_s=deadline_s
    )

    def worth(device, edge):
        least_s = min(seconds(situation, device, edge, cuts, 1) for cuts in situation.cuts)
        return (least_s <= deadline_s) / least_s

    best = max(
        sum(worth(device, edge) for device, edge in enumerate(choice) if edge != IDLE)
        for choice in itertools.product(range(IDLE, edges), repeat=devices)
        if all(choice.count(edge) <= capacity for edge in range(edges))
    )
    planned = times(situation, Matching().plan(situation))
    assert sum(1 / time for time in planned.values()) == pytest.approx(best)


@pytest.mark.parametrize(
    ("planner", "explores"),
    [
        (Alternating(explore=50), True),
        (Alternating(explore=30), False),
        (Alternating(rho=0.5), True),
        (Alternating(rho=0.3), False),
        (Alternating(kappa=101), True),
        (Alternating(kappa=100), False),
    ],
    ids=str,
)
def test_either_threshold_and_kappa_hold_it_to_the_widest_cuts(planner, explores):
    """In round 100, t^rho log t is 46 at a rho of 0.5 and 18 at 0.3. Each node has 30 counts."""
    situation = random_situation(3, 12, 3)
    counted = {
        role: getattr(situation, role)._replace(counts=np.full(count, 30))
        for role, count in (("devices", 12), ("edges", 3))
    }
    plan = planner.plan(dataclasses.replace(situation, round=100, **counted))
    assert len(plan) == 12
    assert ({a.cuts for a in plan.values()} == {situation.cuts[situation.widest]}) == explores
