import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planners.alternating import Alternating
from controller.planners.association import IDLE, kuhn_munkres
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
    assert total(kuhn_munkres(situation, lambda slots, _: worth[:, slots])) == pytest.approx(best)


@given(seeds, st.integers(1, 12), st.integers(1, 4), st.floats(0.05, 5), st.booleans())
def test_its_plans_keep_to_capacity_and_deadline(seed, devices, capacity, deadline_s, shared):
    situation = random_situation(
        seed, devices, 3, unsplit=True, capacity=capacity, deadline_s=deadline_s, shared=shared
    )
    plan = Alternating().plan(situation)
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
    assert sum(1 for edge, cuts, _ in plan.values() if edge == 1 and cuts) == 1
