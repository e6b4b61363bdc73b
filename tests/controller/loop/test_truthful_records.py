"""What a planner is shown, and what the records say when steps overlap or a device is lost."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planning import plugins
from controller.run.in_process import simulate as simulate_here
from controller.run.workload import without_data
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.planning import Assignment, Situation
from splitcore.schedule.profile import Profile

BLOCK = {"forward_flops": 1e7, "backward_flops": 2e7, "output_bytes": 1000, "weight_bytes": 5000}
PROFILE = Profile(blocks=[BLOCK] * 4)


def play(mine=None, **changes):
    scenario = Scenario.model_validate(
        {"clock": "simulated", "rounds": 1, "estimator": "oracle"} | changes
    )
    with pytest.MonkeyPatch.context() as patch:
        if mine:
            patch.setitem(plugins.PLANNERS, "joint", lambda: mine)
        return simulate_here(scenario, without_data(scenario, PROFILE), lambda result: result)


@given(
    shares=st.lists(st.none() | st.floats(0.01, 0.24), min_size=4, max_size=4),
    edges=st.lists(st.integers(0, 1), min_size=4, max_size=4),
    cuts=st.lists(st.sampled_from([(), (1, 3), (2, 3)]), min_size=4, max_size=4),
    shared=st.booleans(),
)
def test_foresee_predicts_the_rounds_times_for_stated_and_open_shares(shares, edges, cuts, shared):
    class Stating:
        def plan(self, situation):
            plan = dict(enumerate(map(Assignment, edges, cuts, shares, strict=True)))
            self.seconds = situation.foresee(plan)[1]
            return plan

    (result,) = play(
        planner := Stating(), devices={"count": 4}, edges={"speed": "2 GFLOP/s", "shared": shared}
    )
    assert planner.seconds == pytest.approx([result.trained[d].end_s for d in range(4)])


def test_nothing_that_a_planner_is_shown_can_be_changed():
    def leaves(value):
        if isinstance(value, tuple):
            return [*leaves(each) for each in value]
        return [value]

    class Looking:
        def plan(self, situation):
            names = {field.name for field in dataclasses.fields(situation)}
            names |= {name for name in vars(Situation) if not name.startswith("_")} - {"draws"}
            self.seen = [*leaves(getattr(situation, name)) for name in names]
            return {0: Assignment(0, situation.cuts[0])}

    devices = {"delay": "1 ms", "memory": "1 GB", "power": {"compute": "1 W"}, "battery": "1 kJ"}
    play(planner := Looking(), devices=devices, train={"micro_batches": 2}, estimator="adaptive")
    arrays = [each for each in planner.seen if isinstance(each, np.ndarray)]
    assert len(arrays) > 25
    assert not any(each.flags.writeable for each in arrays)
    assert not any(isinstance(each, list | dict | set) for each in planner.seen)


@pytest.mark.parametrize(("clock", "scheme"), [("simulated", "sl"), ("virtual", "u-sfl")])
def test_losing_the_slowest_device_does_not_shorten_its_round(local, clock, scheme):
    devices = [
        {"count": 1, "speed": speed, "uplink": "10 Mbit/s"}
        for speed in ("5 GFLOP/s", "0.01 GFLOP/s")
    ]
    before, during, after = local(
        clock=clock,
        scheme=scheme,
        rounds=3,
        devices=devices,
        edges={"count": 1},
        planner="fixed",
        emulation={"compute": "modelled"},
        faults={"kind": "kill", "node": "device-1", "round": 2},
    ).rounds
    assert during["devices"][1]["status"] == "lost"
    assert during["latency_s"] == pytest.approx(before["latency_s"])
    assert after["latency_s"] < before["latency_s"]


@pytest.mark.parametrize("deadline", ["none", "1.2 s"])
def test_no_part_of_a_devices_time_exceeds_the_whole(simulate, deadline):
    devices = {"count": 2, "delay": "250 ms", "power": {"send": "1 W"}}
    same = {"scheme": "u-psl", "planner": "fixed", "world": {"duplex": "full"}}
    run = simulate(rounds=1, devices=devices, train={"micro_batches": 8}, deadline=deadline, **same)
    for device in run.device_rounds:
        assert (
            sum(s["duration_s"] for s in device["steps"] if s["resource"] == "up")
            > device["latency_s"]
        )
        assert 0.25 < device["up_s"] < device["latency_s"]
        assert device["energy_j"] == pytest.approx(device["up_s"])


@pytest.mark.parametrize(
    "changes",
    [{"planner": "matching"}, {"planner": "alternating"}, {"emulation": {"regret": True}}],
)
def test_an_assignment_of_too_many_devices_is_refused_before_the_first_round(changes):
    with pytest.raises(SplitbedError, match="at most 5,000 devices, not 5,001"):
        play(devices={"count": 5001}, estimator="hypercube", **changes)
