"""Signals, pauses and lost edges cost no work, and a pause costs no emulated time."""

import asyncio
import os
import signal
import subprocess
import time

import psutil
import pytest

from harness import NETS, ROOT, SPLITBED, Run, assert_trained_as_plain_pytorch, wait_until
from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.results.checkpoint_file import CheckpointFile
from splitbed.scenarios.load import read_scenario
from splitcore.runtime.pauses import PauseAwareLoop, paused_s
from splitcore.wire.rpc import SILENCE_S
from under_way import BARE, launched

HANGING = ROOT / "tests" / "user" / "hanging.py"


def assert_saved(run):
    assert run.summary["status"] == "interrupted"
    assert CheckpointFile(run.path).facts()["round"] == run.summary["rounds"] == len(run.rounds)


def test_a_paused_realtime_job_keeps_its_time_and_sigterm_to_every_process_saves_it(tmp_path):
    realtime = {"clock": "realtime", "deadline": "2 s", "emulation": {"time_scale": 1}}
    slow = {"count": 3, "uplink": "1 Mbit/s"}
    with launched(tmp_path, devices=slow, **realtime) as job:
        time.sleep(0.05)
        for process in (family := job.family()):
            process.suspend()
        time.sleep(2.5)
        for process in family:
            process.resume()
        job.play_more(2)
        for process in [*family[::-1], job.process]:
            process.terminate()
        assert job.process.wait(60) == 130
    assert_saved(run := Run(job.path))
    assert {device["status"] for device in run.device_rounds} == {"ok"}
    assert max(line["latency_s"] for line in run.rounds) < 2
    assert_trained_as_plain_pytorch(run)


def test_a_pause_loses_nobody_and_a_hung_edge_is_lost_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("HANG_FLAGS", str(tmp_path))
    given = {
        "scheme": "u-psl",
        "model": f"{HANGING}:build",
        "planner": f"{HANGING}:Impatient",
        "devices": [{"count": 2}, {"count": 1, "batch_size": 7}],
    }
    with launched(tmp_path, **given) as job:
        nodes = Run(job.path).nodes
        controller = psutil.Process(nodes["controller"]["pid"])
        others = [process for process in job.family() if process != controller]
        for process in others:
            process.suspend()
        time.sleep(2.2)  # so that the controller's pings are unanswered when it stops
        controller.suspend()
        time.sleep(SILENCE_S - 2)
        controller.resume()
        time.sleep(0.2)
        for process in others:
            process.resume()
        job.play_more(3)
        assert {device["status"] for device in Run(job.path).device_rounds} == {"ok"}

        # Device 0 finishes on edge 0, so edge 1 expects a mean from it. Device 2 then hangs it.
        for node, seconds in ("device-2", 0.5), ("edge-0", 3600):
            (tmp_path / "draft").write_text(str(seconds))
            (tmp_path / "draft").rename(tmp_path / str(nodes[node]["pid"]))
        wait_until(lambda: job.latest()["edges"][0]["status"] == "lost")
        job.play_more(2)
        run = job.stop()
    assert {line["edges"][1]["status"] for line in run.rounds} == {"ok"}
    assert not any(line["faults"] for line in run.rounds)
    assert {(d["status"], d["edge"]) for d in run.rounds[-1]["devices"]} == {("ok", "edge-1")}
    assert_trained_as_plain_pytorch(run)


def test_losing_the_only_edge_leaves_a_checkpoint_and_its_model(tmp_path):
    given = {"edges": {"count": 1}, "wait_for_nodes": "0.1 s", "devices": {"count": 4}}
    with launched(tmp_path, **given) as job:
        job.send("edge-0", signal.SIGKILL)
        assert job.process.wait(60) == 1
    run, saved = Run(job.path), CheckpointFile(job.path).facts()["round"]
    assert run.summary["error"].startswith("every edge is lost")
    assert saved == len(run.rounds) or run.summary["error"].endswith(f"are of round {saved}")
    # The replay is of the records up to the checkpoint, when the edge was still there.
    records, nodes = run.path / "rounds.jsonl", run.path / "nodes.json"
    records.write_text("".join(records.read_text().splitlines(keepends=True)[:saved]))
    nodes.write_text(nodes.read_text().replace('"lost"', '"ok"'))
    assert_trained_as_plain_pytorch(Run(run.path))


def test_an_edge_that_comes_after_the_last_has_gone_gets_the_latest_model(local):
    faults = [
        {"kind": "kill", "node": "edge-0", "round": 2, "rounds": 3},
        {"kind": "kill", "node": "edge-1", "round": 4},
    ]
    given = {"model": f"{NETS}:small", "devices": {"count": 2}, "planner": "fixed"}
    run = local(rounds=6, faults=faults, **given)
    returned = run.rounds[4]["edges"][0]
    assert (returned["restored_from"], returned["inherited_from"]) == (3, "edge-1")
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize(
    ("handler", "numbers", "status"),
    [
        (signal.SIG_DFL, [signal.SIGHUP], "interrupted"),
        (signal.SIG_DFL, [signal.SIGTERM, signal.SIGHUP, signal.SIGTERM], "interrupted"),
        (signal.SIG_IGN, [signal.SIGHUP], "finished"),
    ],
)
def test_a_hangup_stops_the_run_in_order_unless_it_is_ignored(
    standing, tmp_path, monkeypatch, handler, numbers, status
):
    class Signalling(Callback):
        def round(self, record):
            for number in numbers if record["round"] == 2 else ():
                os.kill(os.getpid(), number)
                time.sleep(0.15)

    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    rounds = 50 if status == "finished" else 10**6
    scenario = read_scenario("quickstart", ["clock=simulated", f"rounds={rounds}"])
    before = signal.signal(signal.SIGHUP, handler)
    try:
        folder = launch(scenario, "", tmp_path / "o", standing.address, Signalling())
    finally:
        signal.signal(signal.SIGHUP, before)
    assert folder.summary["status"] == status
    if status == "interrupted":
        assert_saved(Run(folder.path))


def test_a_closed_output_pipe_stops_the_run_in_order(standing, tmp_path):
    command = [*SPLITBED, "run", "--attach", standing.address, "--out", tmp_path / "o", *BARE]
    command += ["--set", "clock=simulated", "--set", "rounds=1000000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=os.environ | {"SPLITBED_TOKEN": standing.token}, **pipes
    ) as top:
        try:
            assert any(line.startswith("round") for line in top.stdout)
            top.stdout.close()
            assert (top.wait(60), top.stderr.read()) == (130, "")
        finally:
            top.kill()
    assert_saved(Run(tmp_path / "o"))


def test_a_worker_gives_a_runs_memory_back(live, tmp_path):
    (tmp_path / "heavy.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    first = nn.Sequential(nn.Flatten(), nn.Linear(784, 8))\n"
        "    model = nn.Sequential(first, nn.Linear(8, 8), nn.Linear(8, 10))\n"
        "    model[1].cycle = cycle = [b'x' * 2**26]\n"
        "    cycle.append(cycle)\n"
        "    return model\n"
    )
    edge = psutil.Process(live(rounds=1, model=f"{NETS}:small").nodes["edge-0"]["pid"])
    before = edge.memory_info().rss
    live(rounds=1, model=f"{tmp_path / 'heavy.py'}:build")
    wait_until(lambda: edge.memory_info().rss < before + 2**25, 20)


def test_the_loops_clock_leaves_out_a_pause():
    async def measure():
        before_s, began = paused_s(), time.monotonic()
        async with asyncio.timeout(0.4):
            time.sleep(0.5)
            await asyncio.sleep(0.001)
        return paused_s() - before_s, time.monotonic() - began

    left_out_s, wall_s = asyncio.run(measure(), loop_factory=lambda: PauseAwareLoop(None, 0.1))
    assert 0.3 < left_out_s <= wall_s + 0.01
