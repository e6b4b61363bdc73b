"""What a round costs beside a single-process PyTorch loop that does the same training.

    python benchmarks/against_plain_loop.py [CASE...] [--repeats N]

Each repeat runs `splitbed run` and then the loop, and checks that they end on the same weights. The
testbed's CPU is that of all its processes, the launcher's included, over its steady rounds.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file
from torch.nn import functional

from splitbed.launch import make_job
from splitbed.scenario_file import read_scenario
from splitcore import heap
from splitcore.data import digits
from splitcore.data.partition import partition
from splitcore.learning.building import build_network
from splitcore.learning.models import Task
from splitcore.seeds import batch_rows
from splitcore.usercode import UserFiles

CNN = f"{Path(__file__).with_name('nets.py')}:cnn"
CASES = {
    "cnn-sd-hfsl": {"model": CNN, "scheme": "sd-hfsl", "devices.count": 8, "rounds": 30},
    "cnn-u-psl": {"model": CNN, "scheme": "u-psl", "devices.count": 8, "rounds": 30},
    "cnn-32-devices": {"model": CNN, "scheme": "sd-hfsl", "devices.count": 32, "rounds": 14},
    "lenet-sd-hfsl": {"model": "lenet", "scheme": "sd-hfsl", "devices.count": 6, "rounds": 150},
    "lenet-u-psl": {"model": "lenet", "scheme": "u-psl", "devices.count": 6, "rounds": 150},
}
ALWAYS = {"planner": "{name: fixed, cuts: [1, 4]}", "train.eval_every": 0, "train.lr": 0.002}
MARGIN = 2
"""Rounds left out at each end: the testbed is starting in the first, and leaving in the last."""


def testbed(file, settings, rounds, out):
    """CPU and wall seconds a round."""
    options = [word for setting in settings for word in ("--set", setting)]
    command = [sys.executable, "-m", "splitbed", "run", file, "--out", out, *options]
    marks = []
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        for line in launcher.stdout:
            words = line.replace("/", " ").split()
            if words[:1] == ["round"] and int(words[1]) in (MARGIN, rounds - MARGIN):
                family = [launcher, *launcher.children(recursive=True)]
                marks.append((sum(sum(p.cpu_times()[:2]) for p in family), time.monotonic()))
    if launcher.returncode:
        sys.exit("the run failed")
    return [(end - start) / (rounds - 2 * MARGIN) for start, end in zip(*marks, strict=True)]


def plain(scenario):
    """CPU seconds a round, and the final weights."""
    data, count = digits.load().train, scenario.device_count
    shards = partition(data.y, scenario.data, count, scenario.seed)
    x, y = torch.from_numpy(data.x), torch.from_numpy(data.y)
    model = build_network(
        scenario, UserFiles(make_job(scenario).files), Task(x.shape[1:], 10)
    ).model

    def loss(model, device, number):
        shard = shards[device]
        size = scenario.train.batch_size
        rows = shard[batch_rows(scenario.seed, device, number, 0, len(shard), size)]
        return functional.cross_entropy(model(x[rows]), y[rows])

    loop = federated if scenario.scheme == "sd-hfsl" else shared_body
    rounds = loop(model, loss, [len(shard) / len(y) for shard in shards], scenario)
    marks = [time.process_time() for _ in rounds]
    return (marks[-1] - marks[MARGIN - 1]) / (len(marks) - MARGIN), model.state_dict()


def federated(model, loss, masses, scenario):
    optimizer = torch.optim.SGD(model.parameters(), scenario.train.lr)
    for number in range(1, scenario.rounds + 1):
        start = copy.deepcopy(model.state_dict())
        total = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for device, mass in enumerate(masses):
            model.load_state_dict(start)
            optimizer.zero_grad()
            loss(model, device, number).backward()
            optimizer.step()
            for name, tensor in model.state_dict().items():
                total[name].add_(tensor, alpha=mass)
        model.load_state_dict(total)
        yield


def shared_body(model, loss, masses, scenario):
    head, *body, tail = model
    others = [torch.nn.Sequential(copy.deepcopy(head), *body, copy.deepcopy(tail)) for _ in masses]
    models, lr = [model, *others[1:]], scenario.train.lr
    private = [p for each in models for part in (each[0], each[-1]) for p in part.parameters()]
    shared = [p for block in body for p in block.parameters()]
    optimizer = torch.optim.SGD(
        [{"params": private}, {"params": shared, "lr": lr / len(masses)}], lr
    )
    for number in range(1, scenario.rounds + 1):
        optimizer.zero_grad()
        for device, own in enumerate(models):
            loss(own, device, number).backward()
        optimizer.step()
        yield


def measure(case):
    settings = [f"{key}={value}" for key, value in (ALWAYS | case).items()]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "defaults.yaml")).touch()
        scenario = read_scenario(str(file), settings)
        cpu_s, wall_s = testbed(file, settings, scenario.rounds, Path(folder, "run"))
        plain_s, weights = plain(scenario)
        trained = load_file(Path(folder, "run", "model.safetensors"))
    # Rounding errors grow over many rounds. The tests hold 1e-5 over a few.
    torch.testing.assert_close(trained, dict(weights), atol=1e-3, rtol=0)
    return plain_s * 1e3, cpu_s / plain_s, wall_s / plain_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    # The loop gets what the services get: one thread, and an allocator that keeps its memory.
    torch.set_num_threads(1)
    heap.keep_freed_memory()
    print(f"{os.cpu_count()} cores; median (least-most) of {arguments.repeats}")
    print(f"{'case':<18}{'loop, ms a round':<24}{'CPU ratio':<24}wall ratio")
    for name in arguments.cases or CASES:
        columns = zip(*(measure(CASES[name]) for _ in range(arguments.repeats)), strict=True)
        cells = (f"{statistics.median(c):.2f} ({min(c):.2f}-{max(c):.2f})" for c in columns)
        print(f"{name:<18}" + "".join(f"{cell:<24}" for cell in cells).rstrip(), flush=True)


if __name__ == "__main__":
    main()
