"""The check on a shaped link, shared by the local tests and those under compose."""

import statistics

import pytest

from harness import NETS

MEGABYTE_AT_8_MBIT = {
    "clock": "realtime",
    "rounds": 3,
    "model": {"name": f"{NETS}:wide", "width": 10_000},
    "train": {"batch_size": 25, "eval_every": 0},
    "devices": {"count": 1, "uplink": "8 Mbit/s", "downlink": "8 Mbit/s", "speed": "100 GFLOP/s"},
    "planner": "fixed",
    "emulation": {"time_scale": 1, "compute": "modelled"},
}


def assert_each_transfer_took_a_second(run, shaper):
    for name in "send_activations", "return_activations", "send_gradients", "return_gradients":
        steps = [s for device in run.device_rounds for s in device["steps"] if s["name"] == name]
        assert {(step["bytes"], step["shaper"]) for step in steps} == {(1_000_000, shaper)}
        assert statistics.median(s["duration_s"] for s in steps) == pytest.approx(1, rel=0.05)
    # The controller's clock agrees with the receivers'.
    assert min(line["wall_s"] for line in run.rounds) == pytest.approx(4, rel=0.1)


def traced(folder):
    """The uplink carries half of its megabyte in half a second, stops for one, then goes twice as
    fast. The downlink carries a megabyte in 0.2 s, after a delay of 0.1 s."""
    (folder / "up.csv").write_text("t,mbps\n0,8\n0.5,0\n1.5,16\n50,16\n")
    uplink = {"trace": "up.csv", "time": "t", "rate": "mbps", "unit": "Mbit/s"}
    links = {"uplink": uplink, "downlink": "40 Mbit/s", "delay": "100 ms"}
    scenario = MEGABYTE_AT_8_MBIT | {"scheme": "u-psl", "rounds": 2}
    del scenario["clock"]
    return scenario | {"devices": scenario["devices"] | links}


def assert_the_outage_delayed_the_transfer(run):
    first, second = (line["devices"][0] for line in run.rounds)
    seconds = [step["duration_s"] for step in first["steps"] if "bytes" in step]
    assert seconds == pytest.approx([1.85, 0.3, 0.6, 0.3], rel=0.05, abs=0.04)
    # The planner saw no outage coming, and then saw the rate that had followed it.
    assert [first["uplink_bps"], second["uplink_bps"]] == pytest.approx([8e6, 16e6])
