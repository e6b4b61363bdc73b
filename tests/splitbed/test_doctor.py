"""The doctor on a real testbed, and its arithmetic on made-up records. No speed is asserted."""

import re

import pytest

from harness import cli
from splitbed.doctor import checks, probes


def line(devices, lag_s=0.0, compute_s=1.0, took_s=1.0):
    """A round that was due to take 1 s, with a megabyte sent at 8 Mbit/s and a brief reply."""
    steps = [
        {"resource": "up", "bytes": 10**6, "duration_s": took_s, "shaper": "paced"},
        {"resource": "down", "bytes": 10, "duration_s": 0.01, "shaper": "paced"},
    ]
    device = {"status": "ok", "compute_s": compute_s, "steps": steps}
    device |= {"uplink_bps": 8e6, "downlink_bps": 8e6}
    return {"participants": devices, "latency_s": 1 + lag_s, "lag_s": lag_s, "devices": [device]}


def test_the_doctor_measures_the_testbed_that_it_is_attached_to(standing, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    done = cli("doctor", "--devices", 4, "--attach", standing.address, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    text = " ".join(done.stdout.split())
    assert re.findall(r"(links|compute|time): (?:good|poor)", text) == ["links", "compute", "time"]
    assert "on 4 paced links at once, from 1 to 300 Mbit/s" in text
    assert "with 4 devices at work instead of 2" in text
    assert not list(tmp_path.iterdir())


def test_every_probed_transfer_is_long_enough_to_count_and_hardly_longer():
    given = probes.links(16, 0.05, rounds=1)
    for group in given["devices"]:
        bits = 32 * given["model"]["width"] * group["batch_size"]
        assert 0.05 <= bits / (float(group["uplink"].split()[0]) * 1e6) < 0.07


def test_one_late_transfer_fails_the_links_and_sets_the_time_scale():
    assert checks.check_links([line(1, took_s=s) for s in (0.99, 1.01, 1.04)]).good
    finding = checks.check_links([line(1, took_s=s) for s in (0.99, 1.01, 1.12)])
    assert not finding.good
    assert "1.0% off their stated rate at the median and 12.0% at worst" in finding.measured
    assert "time_scale to 3 " in finding.advice


@pytest.mark.parametrize(("crowded_s", "good"), [(1.04, True), (1.1, False), (0.9, False)])
def test_compute_time_must_not_rise_or_fall_with_more_devices(crowded_s, good):
    assert checks.check_compute([line(8, compute_s=crowded_s), line(2)]).good == good


def test_capacity_is_the_largest_device_count_that_kept_to_real_time():
    lags = {1: 0.2, 2: 0.01, 4: 0.04, 8: 0.1, 16: 0.38}
    finding = checks.check_capacity([line(size, lag_s) for size, lag_s in lags.items()])
    assert "carries 4 devices" in finding.measured
    assert "For 16 such devices, set emulation.time_scale to 8 " in finding.advice
