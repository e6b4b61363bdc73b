"""Energy by hand, and batteries that run out."""

import json

import pytest

from harness import Run, assert_trained_as_plain_pytorch
from splitbed.launch.callbacks import Callback
from splitbed.launch.resumption import resume
from splitcore.errors import SplitbedError

BLOCKS = [
    {"forward_flops": f, "backward_flops": 2 * f, "output_bytes": out, "weight_bytes": weights}
    for f, out, weights in [(1e7, 1000, 50_000), (1e9, 200, 1_000_000), (2e7, 40, 25_000)]
]
PLAIN = {"count": 1, "speed": "1 GFLOP/s", "uplink": "1 Mbit/s", "downlink": "4 Mbit/s"}
DEVICE = PLAIN | {"power": {"compute": "6 W", "send": "2 W", "receive": "1500 mW", "idle": "1 W"}}
ROUND_J = 6 * 0.9 + 2 * 0.096 + 1.5 * 0.024 + 1 * 0.3
"""It computes for 0.9 s, sends for 0.096 s, receives for 0.024 s and waits 0.3 s for the edge."""


@pytest.fixture
def by_hand(simulate, tmp_path):
    (tmp_path / "profile.json").write_text(json.dumps({"blocks": BLOCKS}))
    scenario = {
        "model": "profile.json",
        "scheme": "u-psl",
        "rounds": 1,
        "train": {"batch_size": 10},
        "edges": {"count": 1, "speed": "100 GFLOP/s", "shared": False},
        "planner": "fixed",
        "estimator": "oracle",
    }
    return lambda *devices, **changes: simulate(**scenario | {"devices": list(devices)} | changes)


def test_energy_is_power_times_time_in_each_state_until_the_round_ends(by_hand):
    run = by_hand(DEVICE, DEVICE | {"speed": "2 GFLOP/s"}, rounds=2)
    expected = [ROUND_J, ROUND_J - 6 * 0.45 + 1 * 0.45]
    assert [d["energy_j"] for d in run.rounds[0]["devices"]] == pytest.approx(expected)
    assert run.rounds[0]["energy_j"] == pytest.approx(sum(expected))
    assert run.summary["energy_j"] == pytest.approx(2 * sum(expected))


def test_a_device_that_is_left_out_idles_and_one_that_is_late_pays_until_the_deadline(by_hand):
    run = by_hand(DEVICE | {"count": 2}, edges={"count": 1, "capacity": 1}, deadline="0.05 s")
    assert [d["energy_j"] for d in run.device_rounds] == pytest.approx([6 * 0.05, 1 * 0.05])


def test_without_power_energy_is_null_and_so_is_any_total(by_hand):
    for run in by_hand(PLAIN), by_hand(DEVICE, PLAIN):
        assert run.device_rounds[-1]["energy_j"] is None
        assert run.rounds[0]["energy_j"] is run.summary["energy_j"] is None


def test_a_preset_brings_its_power_and_a_group_may_change_it(simulate):
    devices = [{"count": 1, "hardware": "pi4"}, {"count": 1, "hardware": "pi4"}]
    devices[1]["power"] = {"compute": "1 W"}
    links = {"uplink": "10 Mbit/s", "downlink": "10 Mbit/s"}
    one, other = simulate(rounds=1, scheme="fl", devices=[d | links for d in devices]).device_rounds
    assert one["energy_j"] - other["energy_j"] == pytest.approx(5.35 * one["compute_s"])


def test_a_battery_that_runs_out_in_a_round_ends_the_devices_part(by_hand):
    run = by_hand(DEVICE | {"battery": f"{2 * ROUND_J + 1} J"}, DEVICE, rounds=4)
    own = [line["devices"][0] for line in run.rounds]
    assert [d["status"] for d in own] == ["ok", "ok", "lost", "lost"]
    assert [d["energy_j"] for d in own] == pytest.approx([ROUND_J, ROUND_J, 1, 0])
    assert [d["battery_j"] for d in own] == pytest.approx([ROUND_J + 1, 1, 0, 0])
    # One joule lasts for the head's 0.1 s and the upload, and not through the edge's step.
    assert [s["name"] for s in own[2]["steps"]][:2] == ["head_forward", "send_activations"]
    assert "tail" not in [s["name"] for s in own[2]["steps"]]
    assert own[3]["edge"] is None
    assert [line["faults"] for line in run.rounds[2:]] == [
        [{"kind": "battery", "node": "device-0"}],
        [],
    ]
    assert run.summary["empty_batteries"] == {"device-0": 3}


def test_a_battery_that_runs_out_while_idle_keeps_that_rounds_work(by_hand):
    slow = DEVICE | {"speed": "0.1 GFLOP/s"}
    run = by_hand(DEVICE | {"battery": f"{ROUND_J + 1} J"}, slow, rounds=2)
    assert [line["devices"][0]["status"] for line in run.rounds] == ["ok", "lost"]
    assert run.summary["empty_batteries"] == {"device-0": 1}


def test_the_run_ends_with_the_last_battery_and_resuming_does_not_recharge(by_hand, tmp_path):
    with pytest.raises(SplitbedError, match="every device's battery has run out"):
        by_hand(DEVICE | {"battery": "10 J"}, rounds=5)
    (folder,) = (file.parent for file in tmp_path.glob("*/summary.json"))
    assert resume(folder, None, Callback()).summary["rounds"] == len(Run(folder).rounds) == 2


@pytest.mark.parametrize("scheme", ["sd-hfsl", "u-psl"])
def test_a_device_whose_battery_ran_out_adds_nothing_to_the_model(live, scheme):
    fast = DEVICE | {"uplink": "100 Mbit/s", "downlink": "100 Mbit/s"}
    devices = [fast | {"battery": "0.4 J"}, fast | {"count": 3}]
    run = live(
        scheme=scheme, devices=devices, rounds=5, planner="fixed", emulation={"compute": "modelled"}
    )
    assert [line["devices"][0]["status"] for line in run.rounds[::4]] == ["ok", "lost"]
    assert_trained_as_plain_pytorch(run)


def test_a_planner_is_shown_each_choices_energy_and_the_batteries(by_hand, tmp_path):
    (tmp_path / "p.py").write_text(
        "import math\nfrom splitcore.planning import Assignment\n"
        "class P:\n    def plan(self, s):\n"
        f"        assert math.isclose(s.costs.energy_j[0, 0], {ROUND_J - 0.3})\n"
        f"        assert math.isclose(s.battery_j[0], 100 - (s.round - 1) * {ROUND_J})\n"
        "        assert math.isnan(s.costs.energy_j[1, 0]) and math.isnan(s.battery_j[1])\n"
        "        return {0: Assignment(0, s.cuts[0])}\n"
    )
    run = by_hand(DEVICE | {"battery": "100 J"}, PLAIN, planner="p.py:P", rounds=2)
    assert run.summary["rounds"] == 2
