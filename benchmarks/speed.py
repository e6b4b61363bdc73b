"""What a round costs beside Flower and a plain loop, which must all end on the same weights."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from plain_loop import PlainLoop
from safetensors.torch import load_file
from table import MEGABYTES, MILLISECONDS, RATIO, SECONDS, Figure
from watching import device_memory, scratch, splitbed_run, steady

from splitbed.scenarios.load import read_scenario
from splitcore.runtime.process import ONE_THREAD

HERE = Path(__file__).parent
CNN = f"{HERE / 'nets.py'}:cnn"


def flower(smoke):
    """FedAvg on a CNN: 8 devices and one edge, against 8 clients and one server."""
    peer, (devices, rounds) = _flower_peer(), (2, 8) if smoke else (8, 30)
    with scratch() as folder:
        ours, loop_s, loop = _against_the_loop(folder, CNN, "fl", devices, 1, rounds)
        our_memory = device_memory(ours, folder / "run")
        np.savez(folder / "initial.npz", **loop.initial)
        np.savez(
            folder / "task.npz",
            x=loop.data.x,
            y=loop.data.y,
            rows=[[loop.rows(d, n) for n in range(1, rounds + 1)] for d in range(devices)],
            samples=[len(shard) for shard in loop.shards],
            lr=loop.scenario.train.lr,
        )
        theirs = steady([*peer, "fedavg", folder], rounds, **ONE_THREAD)
        loop.check("Flower", np.load(folder / "trained.npz"))
    _server, *clients = theirs.memory.values()
    what = f"wall time a round, `fl`, {devices} devices"
    yield Figure(f"{what}, against Flower", ours.wall_s / theirs.wall_s, RATIO, 0.5)
    yield Figure(f"{what}, Flower's", theirs.wall_s * 1e3, MILLISECONDS)
    yield Figure("CPU a round, `fl`, against the plain loop", ours.cpu_s / loop_s, RATIO)
    yield Figure("CPU a round, Flower against the plain loop", theirs.cpu_s / loop_s, RATIO)
    yield Figure("memory (PSS) per device", our_memory / 1e6, MEGABYTES, 45)
    yield Figure("memory (PSS) per client, Flower's", np.mean(clients) / 1e6, MEGABYTES)
    what, ratio = "launch to the end of round 1", ours.first_round_s / theirs.first_round_s
    yield Figure(f"{what}, against Flower", ratio, RATIO, 0.25)
    yield Figure(f"{what}, Flower's", theirs.first_round_s, SECONDS)


def u_shaped(smoke):
    """8 devices and two edges, at cuts (1, 4). The targets are for the CNN that Flower trains."""
    cases = [("the CNN", CNN, "sd-hfsl", 30), ("the CNN", CNN, "u-psl", 30)]
    for name, model, scheme, rounds in [*cases, ("`lenet`", "lenet", "sd-hfsl", 100)]:
        devices, rounds = (2, rounds // 3) if smoke else (8, rounds)
        with scratch() as folder:
            ours, loop_s, _ = _against_the_loop(folder, model, scheme, devices, 2, rounds)
            memory = device_memory(ours, folder / "run")
        cpu, wall = (1.3, 0.7) if model == CNN else (None, None)
        what = f"a round, `{scheme}` on {name}, against the plain loop"
        yield Figure(f"CPU {what}", ours.cpu_s / loop_s, RATIO, cpu)
        yield Figure(f"wall time {what}", ours.wall_s / loop_s, RATIO, wall)
        yield Figure(f"memory (PSS) per device, `{scheme}` on {name}", memory / 1e6, MEGABYTES, 45)


def wire(smoke):
    """From a tensor in one process to a tensor in another, and back. The CPU is both ends'."""
    peer = _flower_peer()
    for megabytes, rounds in [(4, 20)] if smoke else [(4, 150), (32, 24)]:
        ours, theirs = (
            steady([*command, str(megabytes * 2**20), str(rounds)], rounds, **ONE_THREAD)
            for command in ([sys.executable, HERE / "wire_echo.py"], [*peer, "echo"])
        )
        what = f"CPU of a tensor's round trip, {megabytes} MB"
        yield Figure(f"{what}, against Flower", ours.cpu_s / theirs.cpu_s, RATIO, 0.3)
        yield Figure(f"{what}, Flower's", theirs.cpu_s * 1e3, MILLISECONDS)


def _against_the_loop(folder, model, scheme, devices, edges, rounds):
    given = {
        "clock": "virtual",
        "scheme": scheme,
        "model": model,
        "rounds": rounds,
        "train": {"batch_size": 32, "lr": 0.002, "eval_every": 0},
        "devices": {"count": devices},
        "edges": {"count": edges},
    }
    ours = steady(splitbed_run(given, folder / "run"), rounds)
    loop = PlainLoop(read_scenario(str(folder / "run.yaml")))
    loop_s = loop.train()
    loop.check("splitbed", load_file(folder / "run" / "model.safetensors"))
    return ours, loop_s, loop


def _flower_peer():
    python = os.environ.get("FLOWER_PYTHON", sys.executable)
    find = "import importlib.util as u; exit(not u.find_spec('flwr'))"
    if subprocess.run([python, "-c", find], timeout=60).returncode:
        raise RuntimeError("Flower is missing; set FLOWER_PYTHON to a Python with flwr and torch")
    return [python, HERE / "flower_peer.py"]
