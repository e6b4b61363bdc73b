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


def assert_each_leg_took_a_second(run, shaper):
    for leg in "send_activations", "return_activations", "send_gradients", "return_gradients":
        steps = [s for device in run.device_rounds for s in device["steps"] if s["name"] == leg]
        assert {(step["bytes"], step["shaper"]) for step in steps} == {(1_000_000, shaper)}
        assert statistics.median(s["duration_s"] for s in steps) == pytest.approx(1, rel=0.05)
    # The controller's clock agrees with the receivers'.
    assert min(line["wall_s"] for line in run.rounds) == pytest.approx(4, rel=0.1)
