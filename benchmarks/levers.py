"""What joint, adaptive, codecs and micro-batches gain over the papers' own methods.

    python benchmarks/levers.py DATA [PART...] [--seeds 3] [--attach HOST:PORT]

DATA is a folder with mnist/, cifar10/ and traces/mahimahi/ in it. Every comparison is on the same
draws, with the same charges and duplex. docs/speedups.md has the results.
"""

import argparse
import json
import math
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import planning

from controller.planners.joint import Joint
from controller.run.in_process import simulate
from controller.run.workload import prepare, without_data
from splitbed.scenarios.load import read_scenario
from splitcore.usercode import UserFiles

HERE = Path(__file__).parent
FAST = read_scenario("fast")
LEVERS = {
    "joint": ["planner=joint"],
    "adaptive": ["estimator=adaptive"],
    "codec": [f"codec={json.dumps(FAST.codec.model_dump())}"],
    "micro-batches": [f"train.micro_batches={FAST.train.micro_batches}"],
}
EVERYTHING = [setting for lever in LEVERS.values() for setting in lever]
PAPERS = {
    "sd-hfsl": ["planner=alternating", "estimator=hypercube"],
    "u-psl": ["planner=lscra", "estimator=hypercube"],
}
"""On live clocks. U-PSL has no estimator, and with `oracle` LSCRA would take FLOPs for time, and so
give small bodies shares that are far too small. That would flatter us."""


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def _trial(scenario, profile):
    def keep(result):
        return result.latency_s, len(result.participants), result.regret or 0, _utility(result)

    return np.mean(simulate(scenario, without_data(scenario, profile), keep), axis=0)


def _utility(result):
    return result.utilities()["inverse_time"]


def simulated(name, variants, seeds):
    """By variant: the mean round's time, participants, regret and utility."""
    profile = prepare(read_scenario(name), UserFiles({}), "").profile
    scenarios = [read_scenario(name, [*v, f"seed={s}"]) for v in variants for s in range(seeds)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        found = list(pool.map(_trial, scenarios, [profile] * len(scenarios)))
    return np.reshape(found, (len(variants), seeds, -1)).mean(axis=1)


def live(name, settings, arguments):
    """A run's records."""
    options = [word for setting in settings for word in ("--set", setting)]
    options += ["--attach", arguments.attach] if arguments.attach else []
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "splitbed", "run", name, "--out", folder, *options]
        command += "--no-report", "--no-dashboard"
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return list(map(json.loads, Path(folder, "rounds.jsonl").read_text().splitlines()))


def rounds(arguments):
    """Each lever is added to those before it. Its share is of the logarithm of the whole gain."""
    traces = arguments.data / "traces" / "mahimahi" / "ATT-LTE-driving-2016"
    traced = [
        f"devices.{way}link={{trace: {traces}.{way}, stagger: true}}" for way in ("up", "down")
    ]
    cases = {
        "sd-hfsl-paper": ("sd-hfsl-paper", []),
        "u-psl-paper": ("u-psl-paper", []),
        "sd-hfsl-second": ("sd-hfsl-second", []),
        "LTE traces": (str(HERE / "scenarios" / "traced.yaml"), traced),
    }
    heading("Scenario", "The paper's", *(f"+ {lever}" for lever in LEVERS), "Participants")
    for label, (name, settings) in cases.items():
        ladder = [[*settings, "emulation.regret=false"]]
        for lever in LEVERS.values():
            ladder.append(ladder[-1] + lever)
        seconds, participants, *_ = simulated(name, ladder, arguments.seeds).T
        shares = np.diff(np.log(seconds)) / math.log(seconds[-1] / seconds[0])
        gains = (
            f"{seconds[0] / s:.2f}x ({x:.0%})" for s, x in zip(seconds[1:], shares, strict=True)
        )
        taking_part = " / ".join(f"{participants[step]:.2f}" for step in (0, 2, -1))
        row(label, f"{seconds[0]:.2f} s", *gains, taking_part)


def regret(arguments):
    heading("sd-hfsl-second", "The paper's", "matching, adaptive", "Ratio", "Paper's, of utility")
    for label, world in ("steady", []), ("with slow-downs", ["world.slowdowns.chance=0.1"]):
        variants = world, [*world, "planner=matching", "estimator=adaptive"]
        (*_, theirs, utility), (*_, ours, _) = simulated(
            "sd-hfsl-second", variants, arguments.seeds
        )
        cells = f"{1000 * theirs:.0f}", f"{1000 * ours:.1f}", f"{ours / theirs:.3f}"
        row(label, *cells, f"{theirs / utility:.1%}")


def accuracy(arguments):
    """The target is nine tenths of the accuracy at which the paper's methods end."""
    heading("Data, scheme", "Target", "Seconds to it", "Gain", "Final accuracy", "Participants")
    for data in "mnist", "cifar10":
        for scheme, papers in PAPERS.items():
            name = str(HERE / "scenarios" / f"{scheme}-{data}.yaml")
            same = [f"data.path={arguments.data / data}"]
            both = [
                [live(name, [*same, *ours, f"seed={s}"], arguments) for s in range(arguments.seeds)]
                for ours in (papers, EVERYTHING)
            ]
            final = [np.mean([run[-1]["accuracy"] for run in runs]) for runs in both]
            to_s = [np.mean([_time_to(run, 0.9 * final[0]) for run in runs]) for runs in both]
            took_part = [np.mean([r["participants"] for run in runs for r in run]) for runs in both]
            row(
                f"{data}, {scheme}",
                f"{0.9 * final[0]:.1%}",
                " / ".join(f"{each:.1f}" for each in to_s),
                f"{to_s[0] / to_s[1]:.2f}x",
                " / ".join(f"{each:.1%}" for each in final),
                " / ".join(f"{each:.2f}" for each in took_part),
            )


def _time_to(run, target):
    before = 0.0, 0.0
    for line in run:
        if (reached := line["accuracy"]) is not None:
            if reached >= target:
                return np.interp(target, (before[0], reached), (before[1], line["time_s"]))
            before = reached, line["time_s"]
    return math.inf


def prediction(arguments):
    """Rounds 11 to 35 of a world that stands still, so they differ only by the host's own noise."""
    heading("Scenario", "Clock", "Median error", "Of the best constant, in hindsight")
    quiet = ["rounds=35", "world.speed_noise=0", "world.link_noise=0", "world.context_rounds=99"]
    quiet += ["train.eval_every=0", "deadline=none"]
    cases = [("quickstart", []), ("quickstart", ["scheme=u-psl"]), ("fast", [])]
    cases += [("fast", ["model=cnn", "devices.count=4", "devices.speed=4 GFLOP/s"])]
    for name, more in cases:
        for clock in "virtual", "realtime":
            run = live(name, [*quiet, *more, f"clock={clock}"], arguments)[10:]
            predicted, took = np.array([(r["predicted_s"], r["latency_s"]) for r in run]).T
            errors = (np.median(abs(guess / took - 1)) for guess in (predicted, np.median(took)))
            row(", ".join([name, *more[:1]]), clock, *(f"{error:.1%}" for error in errors))


def realtime(arguments):
    heading("By the wall", "The paper's", "Everything", "Gain", "Shaper")
    name, short = str(HERE / "scenarios" / "sd-hfsl-mnist.yaml"), ["clock=realtime", "rounds=20"]
    short += "devices.count=6", "edges.count=2", "world.radio.bandwidth=4.8 MHz"
    runs = [
        live(
            name,
            [*short, "data=digits", "data.shards=6", "edges.speed=10 GFLOP/s", *ours],
            arguments,
        )
        for ours in (PAPERS["sd-hfsl"], EVERYTHING)
    ]
    seconds = [np.mean([line["latency_s"] for line in run]) for run in runs]
    cells = (*(f"{each:.3f} s" for each in seconds), f"{seconds[0] / seconds[1]:.2f}x")
    row("mean round", *cells, runs[1][-1]["devices"][0]["shaper"])


def exhaustive(arguments):
    sys.path.append(str(HERE.parent / "tests" / "support"))
    from exhaustive import KINDS, best, small_situation

    heading("Shared", "Cases", "With fewer participants", "Worst round time over the best")
    for kind in KINDS:
        fewer, ratios = 0, []
        for seed in range(1000, 1100):
            plan = Joint().plan(situation := small_situation(seed, kind))
            participants, seconds = best(situation)
            fewer += len(plan) < participants
            ratios += [situation.foresee(plan)[1].max() / seconds] if plan else []
        row(kind, "100", str(fewer), f"{max(ratios) - 1:.2%}")


def speed(arguments):
    print()
    planning.show_planners("joint")


PARTS = {f.__name__: f for f in (rounds, regret, exhaustive, speed, prediction, realtime, accuracy)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve(), metavar="DATA")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--attach", metavar="HOST:PORT", help="for the live parts")
    given = parser.parse_args()
    for part in given.parts or PARTS:
        PARTS[part](given)
