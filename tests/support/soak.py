"""Random faults at random moments of a run: `python tests/support/soak.py [FAULTS]`.

Devices and edges are killed, frozen and cut off, and the controller and the launcher are killed,
after which the run is resumed. The whole job, or the launcher alone, is suspended, and the job is
sent SIGTERM or SIGHUP. A checkpoint follows every other round, so faults fall in those too.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from harness import NETS, PLANNERS, SPLITBED, Run, assert_trained_as_plain_pytorch, write
from splitbed.launch import partition_fault
from splitbed.results.checkpoint_file import CheckpointFile
from splitcore.wire.rpc import SILENCE_S
from under_way import BARE, Launched

HANG_S = 4 * SILENCE_S
SIGNALS = {
    "kill": (signal.SIGKILL, None),
    "freeze": (signal.SIGSTOP, signal.SIGCONT),
    "partition": (partition_fault.START_SIGNAL, partition_fault.END_SIGNAL),
}


def scenario(scheme):
    return {
        "scheme": scheme,
        "rounds": 10**6,
        "model": f"{NETS}:small",
        "planner": f"{PLANNERS}:Restless",
        "train": {"lr": 0.01, "momentum": 0.5, "local_steps": 2, "eval_every": 0},
        "devices": {"count": 4},
        "edges": {"count": 3},
        "checkpoint_every": 2,
        "wait_for_nodes": "5 s",
    }


def signalled(process, number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def is_awake(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_STOPPED
    return False


class Soak:
    def __init__(self, folder, start):
        self.path, self.timers = folder / "run", []
        self.start("run", start, "--out", self.path)

    def start(self, *arguments):
        command = [*SPLITBED, *arguments, *BARE]
        self.top = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert any(line.startswith("round") for line in self.top.stdout), self.top.stderr.read()
        threading.Thread(target=self.top.stdout.read, daemon=True).start()

    def recover(self):
        """Wait for two more rounds, resuming the run if it has ended."""
        run, began = Launched(self.top, self.path), time.monotonic()
        until = run.played() + 2
        while run.played() < until and self.top.poll() is None:
            assert time.monotonic() - began < HANG_S, "the run hangs"
            time.sleep(0.05)
        if self.top.poll() is not None:
            assert "Traceback" not in (said := self.top.stderr.read()), said
            self.start("resume", self.path)

    def strike(self, draws, long_s):
        ours = {child.pid: child for child in self.top.children(recursive=True)}
        nodes = [
            n for n in Run(self.path).nodes.values() if n["status"] == "ok" and n["pid"] in ours
        ]
        if not nodes or draws.random() < 0.04:
            signalled(self.top, signal.SIGKILL)
            return "kill launcher"
        if (draw := draws.random()) < 0.12:
            return self.suspend(draws, long_s, [self.top, *ours.values()])
        if draw < 0.2:
            return self.stop(draws.choice([signal.SIGTERM, signal.SIGHUP]), ours.values())
        node = draws.choice(nodes)
        kind = "kill" if node["role"] == "controller" else draws.choice(list(SIGNALS))
        harm, cure = SIGNALS[kind]
        signalled(ours[node["pid"]], harm)
        if cure:
            lasts_s = long_s if draws.random() < 0.25 else draws.uniform(0.05, 1)
            self.timers.append(threading.Timer(lasts_s, signalled, (ours[node["pid"]], cure)))
            self.timers[-1].start()
        return f"{kind} {node['role']}"

    def suspend(self, draws, long_s, family):
        """Skips the processes that another fault has stopped, since that fault resumes them."""
        whom = draws.choice(["job", "launcher"])
        running = [each for each in family if is_awake(each)] if whom == "job" else [self.top]
        for each in running:
            signalled(each, signal.SIGSTOP)
        time.sleep(long_s if draws.random() < 0.5 else draws.uniform(0.05, 1))
        for each in running:
            signalled(each, signal.SIGCONT)
        return f"suspend {whom}"

    def stop(self, number, children):
        """No round may be lost, unless earlier faults have already made the run fail."""
        for each in self.top, *children:
            signalled(each, number)
        assert self.top.wait(HANG_S) in (1, 130)
        if (summary := Run(self.path).summary)["status"] != "failed":
            assert CheckpointFile(self.path).facts()["round"] == summary["rounds"]
        assert summary["error"] != "the controller went away"
        return f"{number.name} job"

    def end(self):
        for timer in self.timers:
            timer.cancel()
        signalled(self.top, signal.SIGKILL)


def soak(folder, scheme, faults, seed, long_s=SILENCE_S + 2):
    """A quarter of the freezes and partitions last `long_s`. Returns the count of each fault."""
    draws, fallen = random.Random(seed), Counter()
    run = Soak(folder, write(folder, scenario(scheme)))
    try:
        for _ in range(faults):
            time.sleep(draws.uniform(0, 0.2))
            fallen[run.strike(draws, long_s)] += 1
            run.recover()
        run.top.send_signal(signal.SIGTERM)
        assert run.top.wait(HANG_S) == 130, run.top.stderr.read()
    finally:
        run.end()
    lines = (run.path / "rounds.jsonl").read_text().splitlines()
    assert [json.loads(line)["round"] for line in lines] == list(range(1, len(lines) + 1))
    assert_trained_as_plain_pytorch(Run(run.path))
    return fallen


if __name__ == "__main__":
    total, schemes = Counter(), ["sd-hfsl", "u-psl", "sl", "fl"]
    for number, name in enumerate(schemes):
        with tempfile.TemporaryDirectory() as scratch:
            count = int(sys.argv[1] if sys.argv[1:] else 120) // len(schemes)
            total += soak(Path(scratch), name, count, seed=number)
            print(f"{name}: {len(Run(Path(scratch, 'run')).rounds)} rounds, exact", flush=True)
    print(f"{total.total()} faults:", dict(sorted(total.items())))
