"""Runs in the background, for tests that signal or kill their processes."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil

from harness import NETS, SPLITBED, Run, is_running, wait_until, write

SCENARIO = {
    "rounds": 1_000_000,
    "model": f"{NETS}:small",
    "train": {"lr": 0.02},
    "devices": {"count": 3},
    "edges": {"speed": "1 GFLOP/s", "link": "100 Mbit/s"},
    "planner": "fixed",
}


BARE = "--no-dashboard", "--no-report"


class Launched:
    def __init__(self, process, path):
        self.process, self.path = process, path

    def played(self):
        file = self.path / "rounds.jsonl"
        return file.read_text().count("\n") if file.exists() else 0

    def latest(self):
        return json.loads((self.path / "rounds.jsonl").read_bytes().split(b"\n")[-2])

    def play_more(self, rounds):
        until = self.played() + rounds
        wait_until(lambda: self.played() >= until)

    def send(self, node, number):
        os.kill(Run(self.path).nodes[node]["pid"], number)

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        self.process.wait(60)
        return Run(self.path)


@contextmanager
def launched(folder, **changes):
    """A run that is under way. On exit, checks that none of its processes is left."""
    command = [*SPLITBED, "run", write(folder, SCENARIO | changes), "--out", folder / "run", *BARE]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as top:
        family = [top]
        try:
            run = Launched(top, folder / "run")
            run.play_more(2)
            family += top.children(recursive=True)
            assert len(family) >= 8
            yield run
            wait_until(lambda: not any(is_running(process.pid) for process in family), 5)
            assert "Traceback" not in top.stderr.read()
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
