import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planners import PLANNERS
from controller.planners.baselines import Greedy, Local, Random
from controller.planners.fixed import Fixed
from situations import random_situation, seconds
from splitcore.planning import Estimates

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("name", PLANNERS)
@given(
    seed=seeds,
    devices=st.integers(1, 12),
    capacity=st.integers(1, 4),
    deadline_s=st.floats(0.01, 5) | st.just(np.inf),
    sharing=st.sampled_from(["shared", "unshared", "turns"]),
)
def test_every_plan_keeps_to_capacity_shares_and_cuts(
    name, seed, devices, capacity, deadline_s, sharing
):
    situation = random_situation(
        seed,
        devices,
        3,
        unsplit=True,
        capacity=capacity,
        deadline_s=deadline_s,
        shared=sharing == "shared",
    )
    counts = np.random.default_rng(seed).choice([0, 1, 9], devices, p=[0.1, 0.1, 0.8])
    situation = dataclasses.replace(
        situation,
        takes_turns=sharing == "turns",
        devices=Estimates(situation.devices.flops_per_s, counts),
    )
    plan, blocks = PLANNERS[name]().plan(situation), max(situation.cuts)[1] + 1
    assert set(plan) <= set(range(devices))
    assert plan or deadline_s < np.inf
    for edge, load in Counter(assignment.edge for assignment in plan.values()).items():
        assert edge in range(3)
        assert load <= capacity
        assert sum(a.share or 0 for a in plan.values() if a.edge == edge) <= 1 + 1e-9
    for cuts in {assignment.cuts for assignment in plan.values()} - {()}:
        assert 1 <= cuts[0] < cuts[1] <= blocks - 1


@given(seeds)
def test_greedy_keeps_the_quickest_that_ask_for_an_edge_and_may_scatter_the_rest(seed):
    situation = random_situation(seed, 6, 3, capacity=2, shared=False)
    asked = {
        d: min((seconds(situation, d, e, cuts, 1), e) for e in range(3) for cuts in situation.cuts)
        for d in range(6)
    }
    kept = {
        d: e
        for e in range(3)
        for d in sorted((d for d in asked if asked[d][1] == e), key=asked.get)[:2]
    }
    assert {d: a.edge for d, a in Greedy(all_cuts=True).plan(situation).items()} == kept
    scattered = Greedy("random", all_cuts=True).plan(situation)
    assert len(scattered) == 6
    assert {device: scattered[device].edge for device in kept} == kept


def test_random_uses_every_edge_alike_and_repeats_for_a_seed_and_a_round():
    situation = random_situation(0, 1, 4)
    one, other = (
        [Random().plan(dataclasses.replace(situation, round=n))[0].edge for n in range(400)]
        for _ in range(2)
    )
    assert one == other
    assert np.bincount(one) == pytest.approx([100] * 4, abs=30)


def test_local_schedules_everyone_unsplit_whatever_the_deadline():
    plan = Local().plan(random_situation(0, 5, 2, unsplit=True, deadline_s=1e-9))
    assert [assignment.cuts for assignment in plan.values()] == [()] * 5


@pytest.mark.parametrize("planner", [Greedy(all_cuts=True), Random()], ids=["greedy", "random"])
@given(seeds)
def test_each_device_gets_its_quickest_cuts_on_its_edge(planner, seed):
    situation = random_situation(seed, 4, 2, unsplit=True, shared=False)
    plan = planner.plan(situation)
    assert len(plan) == 4
    for device, (edge, cuts, *_) in plan.items():
        by_cuts = {c: seconds(situation, device, edge, c, 1) for c in situation.cuts}
        assert by_cuts[cuts] == pytest.approx(min(by_cuts.values()))


def test_local_puts_each_device_on_its_best_link():
    situation = random_situation(0, 5, 3, unsplit=True)
    costs = situation.costs._replace(up_bytes=situation.costs.up_bytes + 1e6)
    plan = Local().plan(dataclasses.replace(situation, costs=costs))
    assert [plan[d].edge for d in range(5)] == situation.uplink_bps.argmax(axis=1).tolist()


@pytest.mark.parametrize(("given_cuts", "cuts"), [(None, (1, 5)), ((2, 3), (2, 3))])
def test_fixed_fills_the_edges_in_turn_with_the_given_or_the_widest_cuts(given_cuts, cuts):
    plan = Fixed(given_cuts).plan(random_situation(0, 5, 2, capacity=2))
    assert plan == {device: (device % 2, cuts, None, None) for device in range(4)}
