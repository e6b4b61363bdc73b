"""The services in containers. The tests go in order: up, use, scale, use, stop."""

import os
import statistics

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import chromium, opened
from harness import (
    NETS,
    PLANNERS,
    Run,
    assert_trained_as_plain_pytorch,
    cli,
    run,
    wait_until,
    write,
)
from links import (
    MEGABYTE_AT_8_MBIT,
    assert_each_transfer_took_a_second,
    assert_the_outage_delayed_the_transfer,
    traced,
)
from splitcore.errors import SplitbedError

GIVEN = os.environ.get("SPLITBED_ADDRESS")
NODE_COUNTS = [None] if GIVEN else [(6, 2), (3, 1)]


@pytest.fixture(scope="module")
def up(stack):
    stack.compose("up", "--detach")
    stack.wait_until_idle()
    return stack


@pytest.fixture(scope="module")
def address(request):
    return GIVEN or request.getfixturevalue("up").address


@pytest.fixture(scope="module", params=NODE_COUNTS, ids=lambda counts: f"{counts or GIVEN}")
def testbed(request):
    """The controller's address, and the numbers of devices and edges that are up."""
    if GIVEN:
        return GIVEN, None
    stack, (devices, edges) = request.getfixturevalue("up"), request.param
    stack.compose("up", "--detach", "--scale", f"device={devices}", "--scale", f"edge={edges}")
    return stack.address, request.param


def test_up_runs_quickstart_into_a_folder_that_the_user_owns(up):
    (path,) = (up.folder / "runs").iterdir()
    first = Run(path)
    assert (first.summary["status"], first.scenario.clock) == ("finished", "realtime")
    assert first.summary["accuracy"] >= 0.9
    assert (first.scenario.device_count, first.scenario.edges.count) == (6, 2)
    assert {file.stat().st_uid for file in (path, *path.iterdir())} == {path.parent.stat().st_uid}
    assert up.compose("logs", "controller").count("/150 ") == 150
    assert "warning" not in up.compose("logs").lower()
    assert "How faithful the emulation was" in (path / "report.html").read_text()


def test_the_dashboard_outlasts_the_first_run_and_shows_the_next(up, tmp_path):
    assert f"its latest run is at {up.dashboard}" in up.compose("logs", "controller")
    with chromium() as browser, opened(browser, up.dashboard) as page:
        expect(page.locator("#status")).to_have_text("finished", timeout=60_000)
        expect(page.locator("#round")).to_have_text("150")
        run(tmp_path, up.address, name="second", rounds=2, clock="simulated")
        expect(page.locator("#name")).to_have_text("second", timeout=60_000)


def test_containers_are_healthy_and_hold_little_privilege(up):
    wait_until(lambda: {each.health for each in up.containers()} == {"healthy"})
    for container in up.containers():
        is_worker = container.labels["com.docker.compose.service"] != "controller"
        added = {name.removeprefix("CAP_") for name in container.attrs["HostConfig"]["CapAdd"]}
        assert ("NET_ADMIN" in added) == is_worker
        hosts = {each["HostIp"] for bound in container.ports.values() for each in bound or ()}
        assert hosts == (set() if is_worker else {"127.0.0.1"})
        processes = container.top(ps_args="-o pid,uid,comm")["Processes"]
        assert all(uid != "0" for _, uid, name in processes if name == "python")


def test_a_dataset_is_read_from_the_mounted_folder(up):
    x, y = np.random.default_rng(0).normal(size=(60, 1, 28, 28)), np.arange(60) % 10
    np.savez(file := up.folder / "data" / "x.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    done = run(up.folder, up.address, rounds=2, data={"name": "npz", "path": str(file)})
    assert_trained_as_plain_pytorch(done)


@pytest.mark.parametrize(("scheme", "planner"), [("u-psl", "lscra"), ("sd-hfsl", "alternating")])
def test_measured_times_reach_the_planner(testbed, tmp_path, scheme, planner):
    address, counts = testbed
    scenario = {
        "clock": "realtime",
        "scheme": scheme,
        "planner": planner,
        "estimator": "hypercube",
        "rounds": 6,
        "devices": [
            {"count": 1, "speed": speed, "uplink": "10 Mbit/s", "downlink": "10 Mbit/s"}
            for speed in ("0.2 GFLOP/s", "4 GFLOP/s")
        ],
        "edges": {"count": 1, "speed": "2 GFLOP/s", "link": "100 Mbit/s"},
    }
    done = cli("run", write(tmp_path, scenario), "--attach", address, "--out", "o", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    result = Run(tmp_path / "o")
    first, *_, last = (line["devices"] for line in result.rounds)
    assert counts in (None, (len(last), len(result.rounds[0]["edges"])))

    # The planner starts from a guess, and ends on the mean of what was measured.
    for index, device in enumerate(last):
        speeds = []
        for line in result.rounds[:-1]:
            steps = [s for s in line["devices"][index]["steps"] if s["resource"] == "device"]
            assert all(step["cpu_s"] > 0 for step in steps)
            speeds.append(sum(s["work"] for s in steps) / sum(s["duration_s"] for s in steps))
        assert device["estimated_flops_per_s"] == pytest.approx(statistics.mean(speeds))
    assert last[1]["estimated_flops_per_s"] > 5 * last[0]["estimated_flops_per_s"]
    assert [(d["cuts"], d["share"]) for d in first] != [(d["cuts"], d["share"]) for d in last]
    assert_trained_as_plain_pytorch(result)


def test_the_users_model_and_planner_travel_to_the_containers(address, tmp_path):
    mine = {"model": f"{NETS}:small", "planner": f"{PLANNERS}:Restless"}
    done = run(tmp_path, address, scheme="u-psl", rounds=6, devices={"count": 2}, **mine)
    assert_trained_as_plain_pytorch(done)


def test_a_megabyte_at_8_mbit_through_htb_takes_a_second_each_way(address, tmp_path):
    assert_each_transfer_took_a_second(run(tmp_path, address, **MEGABYTE_AT_8_MBIT), "htb")


def test_a_trace_and_a_delay_hold_in_containers(address, tmp_path):
    assert_the_outage_delayed_the_transfer(
        run(tmp_path, address, clock="realtime", **traced(tmp_path))
    )


def test_a_users_traceback_has_their_own_path(address, tmp_path):
    (tmp_path / "mine.py").write_text("class P:\n    def plan(self, s):\n        return 1 / 0\n")
    with pytest.raises(SplitbedError, match=rf'File "{tmp_path}/mine.py", line 3.*\n.*1 / 0'):
        run(tmp_path, address, clock="simulated", planner="mine.py:P")


def test_a_codec_and_micro_batches_shorten_a_realtime_round(address, tmp_path):
    slow = {"count": 2, "speed": "2 GFLOP/s", "uplink": "2 Mbit/s", "downlink": "4 Mbit/s"}
    same = {"clock": "realtime", "scheme": "u-sfl", "rounds": 3, "devices": slow}
    same |= {"edges": {"speed": "4 GFLOP/s"}, "planner": "fixed"}
    plain, fast = (
        run(tmp_path, address, **same, **speedups).summary["time_s"]
        for speedups in ({}, {"codec": "int4", "train": {"micro_batches": 2}})
    )
    assert fast < plain / 3
