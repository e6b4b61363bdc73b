"""Faults that a scenario asks for, and workers that come and go while a run is under way."""

import math
import signal

import pytest

from controller.backends.base import Report
from controller.loop.deadline import apply_deadline
from harness import NETS, PLANNERS, Run, Standing, assert_trained_as_plain_pytorch
from soak import soak
from splitbed.launch.launch import launch
from splitbed.scenarios.load import validated
from splitcore.errors import SplitbedError
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.profile import Profile
from splitcore.schedule.steps import Assignment

STORY = {
    "rounds": 12,
    "model": f"{NETS}:small",
    "planner": f"{PLANNERS}:Restless",
    "data": {"shards": 4},
    "devices": {"count": 3},
    "checkpoint_every": 2,
    "emulation": {"compute": "modelled"},
    "faults": [
        {"kind": "kill", "node": "device-1", "round": 4, "rounds": 2},
        {"kind": "join", "node": "device", "round": 3},
        {"kind": "join", "node": "device", "round": 7},
        {"kind": "kill", "node": "edge-0", "round": 5, "rounds": 3},
        {"kind": "join", "node": "edge", "round": 10},
        {"kind": "leave", "node": "device-2", "round": 9},
    ],
}


def statuses(line, role="devices"):
    return [node["status"] for node in line[role]]


@pytest.mark.parametrize(
    ("scheme", "train"), [("sd-hfsl", {"server_momentum": 0.5}), ("u-psl", {"momentum": 0.5})]
)
def test_nodes_die_return_join_and_leave_as_simulated(local, simulate, scheme, train):
    real, arithmetic = (go(scheme=scheme, train=train, **STORY) for go in (local, simulate))
    for role in "devices", "edges":
        assert [statuses(r, role) for r in real.rounds] == [
            statuses(r, role) for r in arithmetic.rounds
        ]
    by_round = dict(enumerate(real.rounds, 1))
    assert by_round[4]["faults"] == [{"kind": "kill", "node": "device-1"}]
    assert by_round[6]["faults"] == [{"kind": "return", "node": "device-1"}]
    assert [by_round[n]["devices"][1]["status"] for n in (4, 5, 7)] == ["lost", "lost", "ok"]
    assert by_round[6]["devices"][1]["restored_from"] == 2
    assert {d["edge"] for d in by_round[6]["devices"]} <= {"edge-1", None}
    returned = by_round[8]["edges"][0]
    assert (returned["restored_from"], returned["catching_up"]) == (4, True)
    assert [each["from"] for each in returned["received"]] == ["edge-1"]
    last = by_round[8]["devices"]
    assert [d["shard"] for d in last] == [0, 1, 2, 3, 0]
    assert [d["shares_shard"] for d in last] == [True, False, False, False, True]
    assert_trained_as_plain_pytorch(real)


def test_a_paused_edge_and_a_cut_off_device_are_noticed_and_come_back(local):
    faults = [
        {"kind": "pause", "node": "edge-1", "round": 2, "rounds": 1},
        {"kind": "partition", "node": "device-0", "round": 2, "rounds": 2},
    ]
    done = local(**STORY | {"rounds": 5, "planner": "fixed", "faults": faults})
    struck = done.rounds[1]
    assert (statuses(struck), statuses(struck, "edges")) == (["lost", "lost", "ok"], ["ok", "lost"])
    assert 5 < struck["wall_s"] < 15
    assert statuses(done.rounds[-1]) + statuses(done.rounds[-1], "edges") == ["ok"] * 5
    assert_trained_as_plain_pytorch(done)


def test_a_slow_down_is_real_and_the_estimator_is_not_told(live):
    fault = {"kind": "slow", "node": "device-0", "round": 3, "rounds": 1, "factor": 4}
    done = live(rounds=4, planner="fixed", faults=fault, emulation={"compute": "modelled"})
    lines = [line["devices"][0] for line in done.rounds]
    assert [d["compute_s"] / lines[0]["compute_s"] for d in lines] == pytest.approx([1, 1, 4, 1])
    assert lines[2]["estimated_flops_per_s"] == pytest.approx(lines[1]["flops_per_s"])


@pytest.mark.parametrize("scheme", ["sl", "u-psl", "sd-hfsl"])
@pytest.mark.parametrize("estimator", ["adaptive", "hypercube", "oracle"])
def test_random_faults_are_the_same_whichever_planner_runs(simulate, scheme, estimator):
    faults = [
        {"kind": "kill", "node": "device", "chance": 0.2, "rounds": 3},
        {"kind": "partition", "node": "edge", "chance": 0.2, "rounds": 2},
        {"kind": "join", "node": "device", "chance": 0.1},
    ]
    same = {"rounds": 40, "scheme": scheme, "estimator": estimator, "faults": faults}
    one, other = (simulate(planner=name, **same).rounds for name in ("joint", "lscra"))
    assert [line["faults"] for line in one] == [line["faults"] for line in other]
    assert len(one[-1]["devices"]) > 4
    assert any(set(statuses(line, "edges")) == {"lost"} for line in one)
    assert all(line["latency_s"] < 10 for line in one)


def test_a_run_ends_when_everyone_has_left_for_good(simulate):
    with pytest.raises(SplitbedError, match="every edge is lost"):
        simulate(faults={"kind": "leave", "node": "edge", "round": 2})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kind": "kill"}, "needs a round or a chance"),
        (
            {"kind": "kill", "node": "edge-2", "round": 1},
            "there is no edge-2; they count from 0 to 1",
        ),
        ({"kind": "join", "node": "device-1", "round": 1}, "join makes a new node"),
        ({"kind": "kill", "round": 1}, "they are done through Docker"),
    ],
)
def test_a_fault_that_cannot_be_done_is_refused_before_the_run(live, fault, message):
    with pytest.raises(SplitbedError, match=message):
        live(faults=fault)


def test_a_native_device_joins_a_run_and_its_real_speed_is_learnt(tmp_path, monkeypatch):
    lines = []

    class Watcher:
        def notice(self, text): ...

        def started(self, folder):
            testbed.start("device_agent", "--native")

        def round(self, record):
            lines.append(record)
            if sum(len(line["devices"]) == 2 for line in lines) == 8 or len(lines) == 400:
                signal.raise_signal(signal.SIGINT)

    slow = {"count": 1, "speed": "0.5 GFLOP/s", "uplink": "20 Mbit/s"}
    given = {"rounds": 999, "clock": "realtime", "devices": slow, "edges": {"count": 1}}
    with Standing() as testbed:
        for module in "controller", "edge_server", "device_agent":
            testbed.start(module)
        monkeypatch.setenv("SPLITBED_TOKEN", testbed.token)
        scenario = validated(given | {"planner": "fixed"}, ["edges.speed=20 GFLOP/s"], "test")
        done = Run(launch(scenario, "", tmp_path / "o", testbed.address, Watcher()).path)
    emulated, native = lines[-1]["devices"]
    assert {"kind": "join", "node": "device-1"} in [f for line in lines for f in line["faults"]]
    assert (native["native"], native["shaper"], lines[-1]["time_scale"]) == (True, "native", 1)
    assert emulated["achieved_up_bps"] < 22e6 < native["uplink_bps"]
    assert native["estimated_flops_per_s"] > 3 * emulated["estimated_flops_per_s"]
    assert_trained_as_plain_pytorch(done)


def test_a_short_soak(tmp_path):
    assert soak(tmp_path, "u-psl", faults=7, seed=5, long_s=1).total() == 7


def test_a_finished_device_has_finite_times_when_another_is_lost_without_a_report():
    given = {"scheme": "u-psl", "train": {"local_steps": 2}, "devices": {"count": 2}}
    scenario = validated(given, [], "test")
    block = {"forward_flops": 1, "backward_flops": 1, "output_bytes": 1, "weight_bytes": 1}
    builder = ScheduleBuilder(scenario, Profile(blocks=[block] * 3), [1, 1])
    phase = builder.training(dict.fromkeys((0, 1), Assignment(0, (1, 2), 0.5)), {})
    ones = [1.0] * len(phase.steps_by_device[0])
    reports = {0: Report("lost", ()), 1: Report("ok", ones)}
    survivor = apply_deadline(phase, reports, {0: ones, 1: ones}, {}, 0.0, math.inf)[1]
    # Each of its two batches has 6 FLOPs and 4 bytes, at one a second.
    assert (survivor.status, survivor.end_s, len(survivor.finished)) == ("lost", 20, 11)
