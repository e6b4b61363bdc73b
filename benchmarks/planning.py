"""How long planning and simulating take: python benchmarks/planning.py

A planner's time includes building the arrays of times that it asks the situation for.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from controller.dispatch import Dispatcher
from controller.estimators.oracle import told
from controller.planners import PLANNERS
from splitbed.reproduce.trials import profile_of
from splitbed.scenario_file import read_scenario
from splitcore import heap
from splitcore.arrays import ByRole
from splitcore.script import Script
from splitcore.world import World

LARGE = ["devices.count=1000", "edges.count=200", "world.radio.bandwidth=800 MHz"]
LARGE += ["world.radio.area=3162 m"]
CASES = [
    ("lscra", "u-psl-paper", ["devices.count=10000"]),
    ("matching", "sd-hfsl-paper", LARGE),
    ("alternating", "sd-hfsl-paper", LARGE),
]


def planning_s(planner, preset, settings):
    scenario, profile = read_scenario(preset, settings), profile_of(read_scenario(preset))
    script = Script(scenario, profile, [scenario.train.batch_size] * scenario.device_count)
    world = World(scenario, {})
    dispatcher = Dispatcher(scenario, script, world.delay_s)
    everyone = ByRole(list(range(scenario.device_count)), list(range(scenario.edges.count)))
    for number in range(1, 10):
        known = world.conditions(number), told(world, number)
        situation = dispatcher.situation(number, everyone, *known, {})
        began = time.perf_counter()
        PLANNERS[planner]().plan(situation)
        yield time.perf_counter() - began


def simulating_s():
    """From the line that says that the run has started to the end of the command."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "splitbed", "run", "sd-hfsl-paper", "--out", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
            marks = [time.perf_counter() for line in launcher.stdout if "clock" in line]
        seconds = time.perf_counter() - marks[0]
        assert json.loads(Path(folder, "summary.json").read_text())["rounds"] == 1000
    return seconds


def show(what, seconds):
    ms = [1e3 * each for each in seconds]
    print(f"{what}: {statistics.median(ms):.1f} ms ({min(ms):.1f}-{max(ms):.1f})", flush=True)


if __name__ == "__main__":
    heap.keep_freed_memory()
    for case in CASES:
        show(f"{case[0]}, {', '.join(case[2][:2])}", planning_s(*case))
    show("sd-hfsl-paper, 1,000 rounds", (simulating_s() for _ in range(3)))
