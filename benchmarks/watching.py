"""Timing a command from outside: all its processes, by the `round N/M` lines that it prints.

splitbed and its peers are watched alike, so neither reports its own cost.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from splitbed.scenarios.load import to_yaml

SPLITBED = [sys.executable, "-P", "-m", "splitbed"]
MARGIN = 2
"""The fewest rounds left out at each end, where a testbed is starting or leaving."""
PATIENCE_S = 900
PLAIN = {"planner": {"name": "fixed", "cuts": [1, 4]}, "estimator": "hypercube", "codec": "fp32"}
"""Stated, so that a change of defaults does not change what is measured."""


class Cost(NamedTuple):
    first_round_s: float
    """From the launch to the end of round 1."""
    cpu_s: float
    """Of a steady round, as is wall_s."""
    wall_s: float
    memory: dict[int, int]
    """PSS in bytes by process id, after the last steady round."""


def scenario_file(given, out):
    (file := out.with_suffix(".yaml")).write_text(to_yaml(json.loads(json.dumps(PLAIN | given))))
    return file


def splitbed_run(given, out, *, report=False):
    """The command that runs this scenario into a new folder.

    A report's libraries load during the first rounds, where they would pass for a round's cost.
    """
    pages = "--report" if report else "--no-report"
    return [*SPLITBED, "run", scenario_file(given, out), "--out", out, pages]


@contextmanager
def scratch(parent=None):
    with tempfile.TemporaryDirectory(prefix="splitbed-bench-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def started(command, **variables):
    """The process, whose output must be read to its end. It fails with its last words."""
    with (
        tempfile.TemporaryFile("w+") as errors,
        psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | variables
        ) as process,
    ):
        watchdog = threading.Timer(PATIENCE_S, _kill, [process])
        watchdog.start()
        try:
            yield process
            if status := process.wait():
                errors.seek(0)
                raise RuntimeError([f"exit status {status}", *errors.read().splitlines()][-1])
        finally:
            watchdog.cancel()
            _kill(process)


def round_ends(process):
    for line in process.stdout:
        if match := re.match(r"round +(\d+)/", line):
            yield int(match[1])


def steady(command, rounds, **variables):
    began, marks = time.monotonic(), {}
    first, last = MARGIN, rounds - max(MARGIN, rounds // 8)
    with started(command, **variables) as process:
        for number in round_ends(process):
            if number == 1:
                first_round_s, family = time.monotonic() - began, _family(process)
            if number in (first, last):
                marks[number] = time.monotonic(), sum(sum(p.cpu_times()[:2]) for p in family)
            if number == last:
                memory = _memory_at_rest(family)
    wall_s, cpu_s = (
        (b - a) / (last - first) for a, b in zip(marks[first], marks[last], strict=True)
    )
    return Cost(first_round_s, cpu_s, wall_s, memory)


def whole(command, every_s):
    """Wall seconds to its end, and the most memory (PSS) that all its processes had at once."""
    began, peak = time.monotonic(), 0
    with started(command) as process:
        (reading := threading.Thread(target=process.stdout.read)).start()
        while reading.is_alive():
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in _family(process)))
            reading.join(every_s)
    return time.monotonic() - began, peak


def all_took_part(folder):
    """A round that left devices out would be cheap for the wrong reason."""
    statuses = json.loads((folder / "summary.json").read_text())["device_rounds"]
    if set(statuses) != {"ok"}:
        raise RuntimeError(f"not every device took part: {statuses}")


def device_memory(cost, folder):
    """The mean over a run's devices, however many share a process."""
    nodes = json.loads((folder / "nodes.json").read_text())
    pids = [node["pid"] for node in nodes if node["role"] == "device"]
    return sum(cost.memory[pid] for pid in set(pids)) / len(pids)


def _family(process):
    return [process, *process.children(recursive=True)]


def _memory_at_rest(family):
    """Reading PSS is slow, and the run must not end meanwhile."""
    try:
        for process in family:
            process.suspend()
        return {process.pid: process.memory_full_info().pss for process in family}
    finally:
        for process in family:
            process.resume()


def _kill(process):
    with suppress(psutil.NoSuchProcess):
        for each in _family(process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
