"""From CPU seconds to emulated ones, and how far the realtime clock is slowed."""

import os
import statistics

import pytest

from controller.backends.live.time_scale import TimeScales, time_scale
from harness import NETS
from splitcore.config.scenario import Scenario
from splitcore.world.world import World


def scale(devices, transfer_s):
    slow = {"speed": "0.001 GFLOP/s"}
    links = {"uplink": "1 Mbit/s", "downlink": "1 Mbit/s"}
    scenario = Scenario(devices=slow | links | {"count": devices}, edges=slow | {"count": 1})
    return time_scale(
        scenario, World(scenario, {}), 10e9, cores=2, spans=TimeScales(5.0, transfer_s)
    )


def test_short_transfers_of_many_devices_raise_the_time_scale_and_long_ones_do_not():
    assert (scale(16, 0.05), scale(32, 0.05), scale(16, 0.1)) == pytest.approx(
        (6.4, 12.8, 3.2), abs=0.11
    )
    assert scale(2, 0.05) == scale(16, 1.0) == 1


def test_a_transfer_below_the_threshold_raises_the_time_scale_no_further():
    assert scale(16, 0.0001) == scale(16, 0.05)


def test_rounds_in_which_every_step_gains_work_take_longer(live):
    run = live(model=f"{NETS}:moody", scheme="u-sfl", planner="fixed", rounds=12)

    def by_round(key):
        return [
            sum(s[key] for d in line["devices"] for s in d["steps"] if s["resource"] == "device")
            for line in run.rounds
        ]

    seconds = dict(enumerate(by_round("duration_s"), 1))
    slow_s = statistics.median(seconds.pop(number) for number in (4, 5, 9))
    assert 2 < slow_s / statistics.median(seconds.values()) < 8


@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_a_step_is_its_cpu_time_at_the_speeds_in_its_record(live, clock):
    for line in live(clock=clock, rounds=3, codec="int8", emulation={"time_scale": 1}).rounds:
        for device in line["devices"]:
            own = [step for step in device["steps"] if step["resource"] == "device"]
            expected = [s["cpu_s"] * s["host_flops_per_s"] / device["flops_per_s"] for s in own]
            assert [step["duration_s"] for step in own] == pytest.approx(expected)


def test_workers_ask_for_long_cpu_timeslices_only_on_the_virtual_clock(live):
    for clock, policy in ("virtual", os.SCHED_BATCH), ("realtime", os.SCHED_OTHER):
        run = live(clock=clock, rounds=1, planner="fixed", emulation={"time_scale": 1})
        assert os.sched_getscheduler(run.nodes["edge-0"]["pid"]) == policy
