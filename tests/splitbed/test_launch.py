"""`launch` as a library call: from any thread, inside a running loop, and among signals."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.scenarios.load import read_scenario


@pytest.fixture
def start(standing, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)

    def start(name, rounds=3, callback=None):
        scenario = read_scenario("quickstart", ["clock=simulated", f"rounds={rounds}"])
        return launch(scenario, name, tmp_path / name, standing.address, callback or Callback())

    return start


def test_runs_start_from_several_threads_at_once(start, caplog):
    with ThreadPoolExecutor(2) as threads:
        folders = list(threads.map(start, "ab", timeout=60))
    assert [folder.summary["status"] for folder in folders] == ["finished"] * 2
    assert not caplog.records


def test_ctrl_c_inside_a_running_loop_stops_the_run_cleanly_and_restores_the_handlers(start):
    class Impatient(Callback):
        def round(self, record):
            if record["round"] == 2:
                os.kill(os.getpid(), signal.SIGINT)

    async def cell():
        before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        folder = start("a", 1_000_000, Impatient())
        assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before
        return folder

    folder = asyncio.run(cell())
    assert folder.summary["status"] == "interrupted"
    assert (folder.path / "rounds.jsonl").read_text().count("\n") == folder.summary["rounds"] >= 2
    assert not (folder.path / "report.html").exists()
