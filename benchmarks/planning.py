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

from controller.estimators.oracle import true_estimates
from controller.planners import PLANNERS
from controller.planning.situation import SituationBuilder
from controller.run.workload import prepare, without_data
from splitbed.scenarios.load import read_scenario
from splitcore.arrays import ByRole
from splitcore.runtime import malloc_tuning
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.usercode import UserFiles
from splitcore.world.world import World

LARGE = ["devices.count=1000", "edges.count=200", "world.radio.bandwidth=800 MHz"]
LARGE += ["world.radio.area=3162 m"]
CASES = [
    ("joint", "sd-hfsl-paper", ["devices.count=25", "edges.count=5"]),
    ("joint", "sd-hfsl-paper", ["edges.shared=true", "world.shared_medium=false"]),
    ("joint", "u-psl-paper", ["devices.count=25"]),
    ("joint", "sd-hfsl-paper", ["train.micro_batches=4", "codec=int4"]),
    ("joint", "sd-hfsl-paper", LARGE),
    ("joint", "sd-hfsl-paper", [*LARGE, "edges.shared=true"]),
    ("lscra", "u-psl-paper", ["devices.count=10000"]),
    ("matching", "sd-hfsl-paper", LARGE),
    ("alternating", "sd-hfsl-paper", LARGE),
]


def planning_s(planner, preset, settings):
    scenario = read_scenario(preset, settings)
    profile = prepare(read_scenario(preset), UserFiles({}), "").profile
    workload = without_data(scenario, profile)
    builder = ScheduleBuilder(scenario, profile, workload.batch_sizes, workload.codec_costs)
    world = World(scenario, {})
    situation_builder = SituationBuilder(scenario, builder, world.delay_s)
    everyone = ByRole(list(range(scenario.device_count)), list(range(scenario.edges.count)))
    for number in range(1, 10):
        known = world.conditions(number), true_estimates(world, number)
        situation = situation_builder.situation(number, everyone, *known, {})
        began = time.perf_counter()
        PLANNERS[planner]().plan(situation)
        yield time.perf_counter() - began


def simulating_s():
    """From the line that says that the run has started to the end of the command."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "splitbed", "run", "sd-hfsl-paper", "--out", folder]
        command.append("--no-report")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
            marks = [time.perf_counter() for line in launcher.stdout if "clock" in line]
        seconds = time.perf_counter() - marks[0]
        assert json.loads(Path(folder, "summary.json").read_text())["rounds"] == 1000
    return seconds


def show(what, seconds):
    ms = [1e3 * each for each in seconds]
    print(f"{what}: {statistics.median(ms):.1f} ms ({min(ms):.1f}-{max(ms):.1f})", flush=True)


def show_planners(*names):
    malloc_tuning.keep_freed_memory()
    for planner, preset, settings in CASES:
        if planner in names:
            what = ", ".join(s for s in (planner, preset, *settings) if "radio" not in s)
            show(what, list(planning_s(planner, preset, settings)))


if __name__ == "__main__":
    show_planners(*PLANNERS)
    show("sd-hfsl-paper, 1,000 rounds", (simulating_s() for _ in range(3)))
