"""The planner joint against exhaustive search, the papers' planners, and the timeline."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from controller.estimators.oracle import true_estimates
from controller.planners import PLANNERS
from controller.planners.joint import Joint
from controller.planning.situation import SituationBuilder
from controller.run.in_process import simulate
from controller.run.workload import without_data
from exhaustive import KINDS, best, small_situation
from situations import random_situation
from splitbed.scenarios.load import validated
from splitcore.arrays import ByRole
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.profile import Profile
from splitcore.world.world import World

PROFILE = Profile(
    blocks=[
        {"forward_flops": f, "backward_flops": 2 * f, "output_bytes": out, "weight_bytes": weights}
        for f, out, weights in [
            (2e6, 9000, 1e4),
            (9e6, 2000, 4e5),
            (3e7, 1000, 2e6),
            (8e6, 300, 3e5),
            (1e5, 40, 1e4),
        ]
    ]
)


def run_rounds(**given):
    scenario = validated({"planner": "joint", "estimator": "adaptive"} | given, [], "test")
    return simulate(scenario, without_data(scenario, PROFILE), lambda each: each)


def planned_round(**given):
    scenario = validated(given, [], "test")
    workload, world = without_data(scenario, PROFILE), World(scenario, {})
    builder = ScheduleBuilder(scenario, PROFILE, workload.batch_sizes, workload.codec_costs)
    everyone = ByRole(list(range(scenario.device_count)), list(range(scenario.edges.count)))
    situation_builder = SituationBuilder(scenario, builder, world.delay_s)
    situation = situation_builder.situation(
        1, everyone, world.conditions(1), true_estimates(world, 1), {}
    )
    return situation, situation_builder.plan(Joint(), situation, everyone), builder, world


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_within_one_percent_of_exhaustive_search(kind):
    for seed in range(12):
        plan = Joint().plan(situation := small_situation(seed, kind))
        participants, seconds = best(situation)
        assert len(plan) == participants
        assert not plan or situation.foresee(plan)[1].max() == pytest.approx(seconds, rel=0.01)


@pytest.mark.parametrize("paper", ["alternating", "lscra"])
@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    devices=st.integers(1, 40),
    edges=st.integers(1, 5),
    capacity=st.sampled_from([None, 2, 6]),
    shared=st.booleans(),
    medium=st.booleans(),
    deadline_s=st.sampled_from([np.inf, 0.1, 0.5]),
)
def test_it_is_never_worse_than_the_papers_planner(paper, seed, devices, edges, medium, **more):
    situation = random_situation(seed, devices, edges, unsplit=paper == "alternating", **more)
    situation = dataclasses.replace(situation, even_airtime=1 / devices if medium else None)
    ours, theirs = (situation.foresee(PLANNERS[p]().plan(situation))[1] for p in ("joint", paper))
    assert len(ours) or situation.deadline_s < np.inf
    assert ours.max(initial=0) <= situation.deadline_s * (1 + 1e-4)
    assert (-len(ours), ours.max(initial=0) / 1.007) <= (-len(theirs), theirs.max(initial=0))


@pytest.mark.parametrize("scheme", ["sl", "sfl", "u-psl", "sd-hfsl"])
@pytest.mark.parametrize("duplex", ["half", "full"])
def test_foresee_agrees_with_the_timeline(scheme, duplex):
    situation, plan, builder, world = planned_round(
        scheme=scheme,
        codec="int8",
        train={"batch_size": 8, "micro_batches": 3, "local_steps": 2},
        devices={"delay": ["0 ms", "5 ms"]},
        edges={"speed": "8 GFLOP/s"},
        world={"duplex": duplex, "shared_medium": True},
    )
    end_s = timeline.forecast(
        builder.training(plan, {}), world.conditions(1), 0, world.link_dynamics(0)
    )
    assert len(plan) == 6
    assert situation.foresee(plan)[1] == pytest.approx([end_s[d] for d in sorted(plan)], rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_with_micro_batches_no_other_shares_are_one_percent_better(seed):
    situation, plan, _, _ = planned_round(
        seed=seed,
        scheme="u-psl",
        train={"micro_batches": 4},
        devices={
            "count": 3,
            "speed": ["3 GFLOP/s", "9 GFLOP/s"],
            "uplink": ["2 Mbit/s", "9 Mbit/s"],
        },
        edges={"count": 1, "speed": "12 GFLOP/s"},
        world={"shared_medium": True},
    )

    def seconds(logits):
        shares, airtimes = (np.exp(half) / np.exp(half).sum() for half in np.split(logits, 2))
        tried = {d: a._replace(share=shares[d], airtime=airtimes[d]) for d, a in plan.items()}
        return situation.foresee(tried)[1].max()

    start = np.log([[a.share for a in plan.values()], [a.airtime for a in plan.values()]]).ravel()
    assert minimize(seconds, start, method="Nelder-Mead").fun > 0.99 * seconds(start)


def changes(rounds):
    assignments = [{d: a[:2] for d, a in each.plan.items()} for each in rounds]
    return sum(one[d] != other[d] for one, other in itertools.pairwise(assignments) for d in one)


@pytest.mark.parametrize("scheme", ["u-psl", "sd-hfsl"])
def test_it_does_not_flap_between_near_equal_plans(scheme):
    same = {"rounds": 40, "scheme": scheme, "world": {"speed_noise": 0.05, "link_noise": 0.02}}
    same["edges"] = {"speed": "20 GFLOP/s"}
    steady, eager = (
        changes(run_rounds(planner={"name": "joint", "hysteresis": h}, **same)[10:])
        for h in (0.02, 0)
    )
    assert steady <= 2 < eager


def test_a_change_of_edge_is_charged_and_so_made_only_when_it_pays():
    fading = {"rounds": 30, "world": {"radio": {"fading": "rayleigh"}}, "edges": {"switch": "0 s"}}
    free, dear = run_rounds(**fading), run_rounds(**fading | {"edges": {"switch": "9 s"}})
    moves = [
        sum(one.plan[d].edge != other.plan[d].edge for d in one.plan)
        for run in (free, dear)
        for one, other in [*itertools.pairwise(run)]
    ]
    assert sum(moves[29:]) < sum(moves[:29]) / 5


def test_a_cut_moves_only_if_that_pays_within_the_horizon():
    contexts = {"contexts": [{}, {"link_load": 0.8}], "context_rounds": 5}
    same = {"rounds": 10, "scheme": "u-psl", "estimator": "oracle", "world": contexts}
    same["devices"] = {"count": 2, "speed": "2 GFLOP/s", "uplink": "30 Mbit/s"}
    soon, late = (run_rounds(planner={"name": "joint", "horizon": h}, **same) for h in (1, 50))
    assert not any(each.moved for each in soon)
    assert late[5].moved
    assert late[9].latency_s < soon[9].latency_s


def test_a_slow_device_is_not_starved_where_there_is_no_room_for_all():
    devices = [{"count": 4, "speed": "5 GFLOP/s"}, {"count": 2, "speed": "0.1 GFLOP/s"}]
    rounds = run_rounds(rounds=70, devices=devices, edges={"capacity": 2}, estimator="oracle")
    assert {len(each.participants) for each in rounds} == {4}
    assert [sum(d in each.participants for each in rounds) for d in (4, 5)] == [3, 3]


def test_a_device_that_seems_hopeless_is_tried_ever_more_rarely():
    devices = [{"count": 2}, {"count": 1, "speed": "0.001 GFLOP/s"}]
    rounds = run_rounds(rounds=170, devices=devices, deadline="3 s")
    assert [each.number for each in rounds if 2 in each.plan] == [1, 21, 41, 81, 161]
    assert {len(each.participants) for each in rounds} == {2}


def test_the_margin_keeps_noise_from_making_devices_late():
    same = {"rounds": 60, "deadline": "1.2 s", "world": {"speed_noise": 0.3}}
    same |= {"devices": {"count": 20}, "edges": {"speed": "20 GFLOP/s"}}
    careful, bold = (
        sum(len(each.plan) - len(each.participants) for each in run[10:])
        for run in (run_rounds(planner={"name": "joint", "margin": m}, **same) for m in (2, 0))
    )
    assert careful < bold / 4


@pytest.mark.parametrize("planner", ["joint", "lscra", "random"])
def test_planners_respect_the_least_head_and_tail(planner):
    privacy = {"least_head": 2, "least_tail": 2}
    rounds = run_rounds(rounds=3, scheme="u-sfl", planner=planner, privacy=privacy)
    assert {each.cuts for line in rounds for each in line.plan.values()} == {(2, 3)}
