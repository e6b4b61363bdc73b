import pytest

from harness import NETS, assert_trained_as_plain_pytorch
from links import (
    MEGABYTE_AT_8_MBIT,
    assert_each_transfer_took_a_second,
    assert_the_outage_delayed_the_transfer,
    traced,
)


def test_a_paced_megabyte_at_8_mbit_takes_a_second_each_way(live):
    assert_each_transfer_took_a_second(live(**MEGABYTE_AT_8_MBIT), "paced")


@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_an_activation_of_8_mib_crosses(live, clock):
    run = live(
        clock=clock,
        rounds=1,
        model={"name": f"{NETS}:wide", "width": 65_536},
        devices={"count": 4, "uplink": "1 Gbit/s", "downlink": "1 Gbit/s"},
        planner="fixed",
        emulation={"time_scale": 1, "compute": "modelled"},
    )
    sizes = {step["name"]: step.get("bytes") for step in run.device_rounds[0]["steps"]}
    assert sizes["send_activations"] == sizes["return_gradients"] == 8 * 2**20
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("clock", ["simulated", "virtual", "realtime"])
def test_a_rate_that_changes_during_a_transfer_takes_effect(live, tmp_path, clock):
    assert_the_outage_delayed_the_transfer(live(clock=clock, **traced(tmp_path)))


def test_each_device_has_its_own_rates_and_they_change_every_round(live):
    run = live(
        clock="realtime",
        rounds=4,
        devices={"count": 4, "uplink": ["4 Mbit/s", "8 Mbit/s"], "downlink": "10 Mbit/s"},
        world={"link_noise": 0.5},
        planner="fixed",
        emulation={"time_scale": 1},
    )
    assert len({device["uplink_bps"] for device in run.device_rounds}) == 16
    for way in "up", "down":
        errors = [d[f"achieved_{way}_bps"] / d[f"{way}link_bps"] - 1 for d in run.device_rounds]
        assert sorted(map(abs, errors))[len(errors) // 2] < 0.1
