"""Time by arithmetic, and the agreement between the three clocks."""

import json
import statistics

import pytest

from harness import PLANNERS
from splitcore.errors import SplitbedError
from splitcore.schedule.schemes import SCHEMES

BLOCKS = [
    {"forward_flops": f, "backward_flops": 2 * f, "output_bytes": out, "weight_bytes": weights}
    for f, out, weights in [(1e7, 1000, 50_000), (1e9, 200, 1_000_000), (2e7, 40, 25_000)]
]
DEVICES = {"count": 2, "speed": "1 GFLOP/s", "uplink": "1 Mbit/s", "downlink": "4 Mbit/s"}
MODELLED = {"compute": "modelled"}


@pytest.fixture
def by_hand(simulate, tmp_path):
    (tmp_path / "profile.json").write_text(json.dumps({"blocks": BLOCKS}))
    scenario = {
        "model": "profile.json",
        "rounds": 1,
        "train": {"batch_size": 10},
        "devices": DEVICES,
        "edges": {"count": 1, "speed": "100 GFLOP/s", "link": "8 Mbit/s"},
        "planner": "fixed",
        "estimator": "oracle",
    }
    return lambda **changes: simulate(**scenario | changes).rounds[0]


def test_a_u_psl_round_is_the_sum_of_its_nine_steps(by_hand):
    device = by_hand(scheme="u-psl")["devices"][0]
    expected = {"compute_s": 0.9, "edge_s": 0.6, "up_s": 0.096, "down_s": 0.024, "up_bytes": 12_000}
    assert {key: device[key] for key in expected} == pytest.approx(expected)
    assert device["latency_s"] == device["predicted_s"] == pytest.approx(1.62)


def test_weights_cost_time_on_every_link_unless_they_are_free(by_hand):
    edges = {"count": 2, "speed": "50 GFLOP/s", "link": "8 Mbit/s"}
    assert by_hand(edges=edges)["latency_s"] == pytest.approx(1.62 + 0.6 + 0.15 + 1.075)
    free = by_hand(edges=edges, emulation={"charge_weights": False})
    assert free["latency_s"] == pytest.approx(1.62)


def test_a_delay_is_paid_on_every_transfer_and_the_planner_knows_it(by_hand):
    edges = {"count": 2, "speed": "50 GFLOP/s", "link": "8 Mbit/s", "delay": "7 ms"}
    line = by_hand(devices=DEVICES | {"delay": "10 ms"}, edges=edges)
    assert line["latency_s"] == pytest.approx(1.62 + 0.75 + 6 * 0.01 + 1.075 + 0.007)
    assert line["prediction_error"] == pytest.approx(0)
    far = DEVICES | {"delay": "20 s"}
    assert by_hand(devices=far, planner="matching")["devices"][0]["cuts"] is None


def test_a_planner_may_raise_a_rate_only_where_the_links_share_a_medium(by_hand):
    planner = {"name": f"{PLANNERS}:Favouring", "airtime": 0.75}
    line = by_hand(scheme="u-psl", planner=planner, world={"shared_medium": True})
    assert line["devices"][0]["up_s"] == pytest.approx(0.096 / 1.5)
    with pytest.raises(SplitbedError, match="a rate is a ceiling"):
        by_hand(planner=planner)


def test_the_utilities_and_the_data_aggregated_by_hand(by_hand):
    devices = [DEVICES, DEVICES | {"count": 1, "speed": "0.01 GFLOP/s"}]
    edges = {"count": 3, "speed": "50 GFLOP/s", "topology": [[1, 2]]}
    free = {"charge_weights": False}
    data = {"shard_sizes": [10, 30, 60]}
    line = by_hand(devices=devices, edges=edges, data=data, deadline="2 s", emulation=free)
    assert [edge["aggregated_samples"] for edge in line["edges"]] == [10, 30, 30]
    assert (line["participants"], line["aggregated_samples"]) == (2, 10)
    expected = {"efficiency": 0.4 / 1.62, "inverse_time": 2 / 1.62, "throughput": 1}
    assert line["utility"] == pytest.approx(expected)


def test_regret_is_what_the_oracle_would_have_gained(by_hand):
    oracle, whole = (by_hand(planner=planner) for planner in ("matching", "local"))
    gain = oracle["utility"]["inverse_time"] - whole["utility"]["inverse_time"]
    assert (oracle["regret"], whole["regret"]) == (0, pytest.approx(gain))
    assert gain > 0


def test_a_deadline_ends_the_round_and_keeps_the_finished_steps(by_hand):
    line = by_hand(scheme="u-psl", deadline="0.3 s")
    assert line["latency_s"] == 0.3
    steps = line["devices"][0]["steps"]
    assert [step.get("cut_short", False) for step in steps] == [False, False, True]


def test_each_baseline_takes_the_time_of_its_own_steps(by_hand):
    """With one cut: 10 x 1,008 bytes up, 10,000 down, and all but the first block on the edge."""
    alone_s, head_s = 0.3 + 0.08064 + 0.02, 0.4 + 0.1
    expected = {
        "fl": 30.9 + 8.6 + 2.15,
        "psl": alone_s + 0.612,
        "sfl": alone_s + 0.612 + head_s,
        "sl": 2 * (alone_s + 0.306 + head_s),
        "u-sfl": 1.62 + 0.75,
    }
    assert {s: by_hand(scheme=s)["latency_s"] for s in expected} == pytest.approx(expected)


def test_kept_optimizer_state_costs_link_time_and_fresh_state_does_not(by_hand):
    adam = {"batch_size": 10, "optimizer": "adam"}
    sent = {s: by_hand(scheme=s, train=adam)["devices"][0]["up_bytes"] for s in ("sfl", "sl")}
    assert sent == {"sfl": 10_080 + 50_000, "sl": 10_080 + 150_000}


@pytest.mark.parametrize("planner", ["lscra", "alternating"])
def test_devices_that_take_turns_are_admitted_while_their_sum_meets_the_deadline(by_hand, planner):
    line = by_hand(scheme="sl", planner=planner, deadline="4 s", devices=DEVICES | {"count": 5})
    assert sorted(d["status"] for d in line["devices"]) == ["idle", "idle", "ok", "ok", "ok"]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("planner", ["lscra", "alternating"])
def test_a_planner_beats_or_equals_the_widest_cuts_under_every_scheme(simulate, scheme, planner):
    same = {"scheme": scheme, "rounds": 1, "estimator": "oracle", "edges": {"count": 1}}
    planned, fixed = (simulate(planner=name, **same) for name in (planner, "fixed"))
    assert planned.summary["device_rounds"] == {"ok": 4}
    assert planned.summary["time_s"] <= fixed.summary["time_s"] * (1 + 1e-9)


def test_fl_makes_no_cut_whatever_the_planner_is_given(by_hand):
    line = by_hand(scheme="fl", planner={"name": "fixed", "cuts": [1, 2]})
    assert [device["cuts"] for device in line["devices"]] == [None, None]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_virtual_with_modelled_compute_equals_simulated(live, simulate, scheme):
    scenario = {
        "scheme": scheme,
        "rounds": 8,
        "planner": f"{PLANNERS}:Restless",
        "train": {"local_steps": 2, "momentum": 0.5, "lr": 0.01},
        "world": {"speed_noise": 0.2, "link_noise": 0.2},
        "emulation": MODELLED,
    }
    real, arithmetic = live(**scenario), simulate(**scenario)
    for key in "latency_s", "up_bytes", "down_bytes":
        assert [d[key] for d in real.device_rounds] == pytest.approx(
            [d[key] for d in arithmetic.device_rounds]
        )
    assert real.summary["time_s"] == pytest.approx(arithmetic.summary["time_s"])


@pytest.mark.parametrize("scheme", ["sd-hfsl", "sl"])
def test_realtime_agrees_with_simulated_and_with_the_wall(live, simulate, scheme):
    edges = {"speed": "5 GFLOP/s"}
    scenario = {"rounds": 5, "planner": "fixed", "edges": edges, "emulation": MODELLED}
    scenario["scheme"] = scheme
    real, arithmetic = live(clock="realtime", **scenario), simulate(**scenario)
    latency_s = statistics.median(line["latency_s"] for line in real.rounds)
    assert latency_s == pytest.approx(arithmetic.rounds[0]["latency_s"], rel=0.1)
    wall_s = statistics.median(line["wall_s"] for line in real.rounds)
    assert wall_s == pytest.approx(latency_s * real.summary["time_scale"], rel=0.15)


@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_a_device_is_held_to_its_share_of_the_edge(live, clock):
    run = live(
        clock=clock,
        rounds=3,
        planner=f"{PLANNERS}:Lopsided",
        edges={"speed": "1 GFLOP/s"},
        emulation={"time_scale": 1},
    )
    ratios = [line["devices"][1]["edge_s"] / line["devices"][0]["edge_s"] for line in run.rounds]
    assert 4 < statistics.median(ratios) < 16


def test_the_world_is_the_same_whichever_planner_runs(simulate):
    world = {"contexts": [{}, {"device_load": [0.1, 0.9]}], "context_rounds": 2, "speed_noise": 0.3}
    one, other = (simulate(rounds=6, world=world, planner=p) for p in ("lscra", "alternating"))
    speeds = [[device["flops_per_s"] for device in run.device_rounds] for run in (one, other)]
    assert speeds[0] == speeds[1]
    assert len(set(speeds[0])) == 24


def test_the_estimator_learns_each_context(simulate):
    world = {"contexts": [{}, {"device_load": [0.5, 0.9]}], "context_rounds": 2}
    rounds = simulate(rounds=8, world=world).rounds
    errors = [
        max(abs(d["estimated_flops_per_s"] / d["flops_per_s"] - 1) for d in line["devices"])
        for line in rounds
    ]
    assert [error > 1e-9 for error in errors] == [True, False, True] + [False] * 5
