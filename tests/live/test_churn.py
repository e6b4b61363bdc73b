"""Containers that come, go and fail while a run is under way."""

import shutil
import signal
import subprocess
import time

import pytest

from harness import (
    NETS,
    PLANNERS,
    SPLITBED,
    Run,
    assert_trained_as_plain_pytorch,
    run,
    wait_until,
    write,
)
from under_way import BARE, Launched

SCENARIO = {
    "rounds": 10**6,
    "model": f"{NETS}:small",
    "train": {"lr": 0.01, "eval_every": 0},
    "devices": {"count": 4},
    "checkpoint_every": 5,
}


def scale(stack, devices, scenario="", **variables):
    """Scale the devices with the command that the docs give."""
    stack.compose(
        "up", "--detach", "--scale", f"device={devices}", SPLITBED_SCENARIO=scenario, **variables
    )


def taking_part(line):
    return sum(device["status"] == "ok" for device in line["devices"])


@pytest.fixture(scope="module")
def four(stack):
    scale(stack, 4)
    yield stack
    stack.compose("down", "--timeout", "0")
    for folder in (stack.folder / "runs").iterdir():
        shutil.rmtree(folder)


def test_a_scenarios_faults_are_done_to_containers_and_undone(four, tmp_path):
    faults = [
        {"kind": "kill", "node": "device-0", "round": 6, "rounds": 2},
        {"kind": "pause", "node": "device-1", "round": 7, "rounds": 1},
        {"kind": "partition", "node": "device-2", "round": 7},
        {"kind": "join", "node": "device", "round": 8},
    ]
    mine = {"scheme": "u-psl", "planner": "fixed", "rounds": 10, "faults": faults}
    before = {container.id for container in four.containers()}
    done = run(tmp_path, four.address, **SCENARIO | mine)
    assert [taking_part(line) for line in done.rounds[4:]] == [4, 3, 1, 4, 4, 4]
    assert [d.get("restored_from") for d in done.rounds[7]["devices"]] == [5, 5, None, None, None]
    assert {(c.id, c.status) for c in four.containers()} == {(each, "running") for each in before}
    assert_trained_as_plain_pytorch(done)


def test_scaling_and_the_loss_of_an_edge_in_the_middle_of_a_run(four, tmp_path):
    file = write(tmp_path, SCENARIO | {"clock": "realtime", "edges": {"speed": "1 GFLOP/s"}})
    command = [*SPLITBED, "run", file, "--attach", four.address, "--out", tmp_path / "o", *BARE]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client:
        try:
            launched = Launched(client, tmp_path / "o")
            launched.play_more(2)
            with (four.folder / "controller" / "loop" / "rounds.py").open("a") as source:
                source.write("# An edit, which would give a rebuilt image another id.\n")
            for devices in 4, 12, 3:
                before = {container.id for container in four.containers()}
                scale(four, devices)
                after = {container.id for container in four.containers()}
                assert before <= after or after <= before
                wait_until(lambda n=devices: taking_part(launched.latest()) == n, 180)
            host = Run(launched.path).nodes[launched.latest()["devices"][0]["edge"] or "edge-0"][
                "host"
            ]
            four.engine.containers.get(host).kill()
            launched.play_more(4)
            done = launched.stop()
        finally:
            client.kill()
    shards = {(d["id"], d["shard"]) for d in done.device_rounds}
    assert len(shards) == len(dict(shards)) == 12
    after = [line for line in done.rounds if "lost" in {edge["status"] for edge in line["edges"]}]
    assert {taking_part(line) for line in after[1:]} == {3}
    assert_trained_as_plain_pytorch(done)


def test_a_restarted_or_replaced_controller_resumes_by_itself_and_a_stop_saves(four):
    mine = {"model": "tests/user/nets.py:small", "scheme": "u-psl", "devices": {"count": 3}}
    mine["planner"] = f"{PLANNERS.relative_to(PLANNERS.parents[2])}:Restless"
    file = write(four.folder, SCENARIO | mine)
    scale(four, 3, scenario=file.name)
    (path,) = wait_until(lambda: list((four.folder / "runs").glob(f"*-{file.stem}")), 120)
    wait_until((path / "checkpoint.zip").exists)
    (controller,) = (c for c in four.containers() if "splitbed.role" in c.labels)
    controller.kill(signal.SIGKILL)
    controller.wait()
    controller.start()
    wait_until(lambda: "resuming after round" in four.compose("logs", "controller"), 120)
    Launched(None, path).play_more(10)

    scale(four, 3, scenario=file.name, SPLITBED_MIRROR="unused")  # a change that replaces it
    assert controller.id not in {container.id for container in four.containers()}
    wait_until(lambda: "resuming after round" in four.compose("logs", "controller"), 120)
    assert "the source has changed" in four.compose("logs", "controller")
    Launched(None, path).play_more(10)
    assert list((four.folder / "runs").glob(f"*-{file.stem}")) == [path]
    began = time.monotonic()
    four.compose("stop")
    assert time.monotonic() - began < 8
    done = Run(path)
    assert done.summary["status"] == "interrupted"
    assert [line["round"] for line in done.rounds] == list(range(1, len(done.rounds) + 1))
    assert_trained_as_plain_pytorch(done)
