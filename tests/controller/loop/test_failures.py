"""Processes that die, freeze or are told to stop."""

import signal

import pytest

from harness import (
    Run,
    assert_trained_as_plain_pytorch,
)
from splitcore.wire.rpc import SILENCE_S
from under_way import launched


@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_training_goes_on_without_a_killed_device(tmp_path, clock):
    with launched(tmp_path, clock=clock) as launch:
        launch.send("device-1", signal.SIGKILL)
        launch.play_more(3)
        run = launch.stop()
    assert [device["status"] for device in run.rounds[-1]["devices"]] == ["ok", "lost", "ok"]
    assert run.nodes["device-1"]["status"] == "lost"
    assert max(line["wall_s"] for line in run.rounds) < SILENCE_S / 2
    assert_trained_as_plain_pytorch(run)


def test_a_frozen_device_costs_its_round_the_deadline(tmp_path):
    realtime = {"clock": "realtime", "deadline": "1 s", "emulation": {"time_scale": 1}}
    with launched(tmp_path, **realtime) as launch:
        launch.send("device-1", signal.SIGSTOP)
        launch.play_more(4)
        run = launch.stop()
    *_, last = (line for line in run.rounds if line["devices"][1]["edge"])
    assert (last["devices"][1]["status"], last["devices"][1]["latency_s"]) == ("lost", 1)
    later = run.rounds[last["round"] :]
    assert len(later) >= 2
    assert {(line["devices"][1]["status"], line["devices"][1]["edge"]) for line in later} == {
        ("lost", None)
    }
    assert_trained_as_plain_pytorch(run)


def test_without_a_deadline_a_frozen_device_costs_a_bounded_wait(tmp_path):
    with launched(tmp_path) as launch:
        launch.send("device-1", signal.SIGSTOP)
        launch.play_more(4)
        run = launch.stop()
    assert SILENCE_S / 2 < max(line["wall_s"] for line in run.rounds) < 15
    assert run.rounds[-1]["devices"][1]["status"] == "lost"


def test_the_devices_of_a_killed_edge_move_to_the_other(tmp_path):
    with launched(tmp_path) as launch:
        launch.send("edge-0", signal.SIGKILL)
        launch.play_more(4)
        run = launch.stop()
    assert {(d["status"], d["edge"]) for d in run.rounds[-1]["devices"]} == {("ok", "edge-1")}


def test_a_run_with_no_device_left_fails_and_keeps_its_model(tmp_path):
    with launched(tmp_path, wait_for_nodes="1 s") as launch:
        for device in range(3):
            launch.send(f"device-{device}", signal.SIGKILL)
        assert launch.process.wait(60) == 1
    run = Run(launch.path)
    assert (run.summary["status"], run.summary["error"]) == (
        "failed",
        "every device is lost, and none came in 1 s",
    )
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_the_model_of_its_last_record(tmp_path, number):
    with launched(tmp_path, scheme="u-psl") as launch:
        run = launch.stop(number)
    assert (launch.process.returncode, run.summary["status"]) == (130, "interrupted")
    assert_trained_as_plain_pytorch(run)


def test_no_process_outlives_a_killed_launcher(tmp_path):
    with launched(tmp_path) as launch:
        launch.send("device-0", signal.SIGSTOP)
        assert len(launch.stop(signal.SIGKILL).rounds) >= 2
