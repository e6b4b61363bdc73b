"""How large a fleet the host takes, live and simulated, and how heavy the containers are."""

import time

from stack import Stack
from table import MEGABYTES, MILLISECONDS, RATIO, SECONDS, Figure
from watching import all_took_part, device_memory, scratch, splitbed_run, steady, whole

NEAR_LINEAR = 1.5
"""What a device may cost in a fleet ten times as large, as a multiple."""


def fleet(smoke):
    """25 devices to an edge at both sizes. Shards are shared, so every batch has its 32 samples."""
    sizes = [(2, 1, 40), (4, 2, 20)] if smoke else [(25, 1, 24), (250, 10, 10)]
    costs = []
    for devices, edges, rounds in sizes:
        given = {
            "clock": "virtual",
            "scheme": "sd-hfsl",
            "model": "lenet",
            "rounds": rounds,
            "data": {"name": "digits", "shards": 25},
            "train": {"batch_size": 32, "eval_every": 0},
            "devices": {"count": devices},
            "edges": {"count": edges},
        }
        with scratch() as folder:
            cost = steady(splitbed_run(given, folder / "run"), rounds)
            all_took_part(folder / "run")
            memory = device_memory(cost, folder / "run")
        costs.append((cost.cpu_s / devices, cost.wall_s / devices))
    what = f"{devices} live devices on {edges} edges"
    for measure, few, many in zip(("CPU", "wall time"), *costs, strict=True):
        against = f"{measure} a device-round, {what} against {sizes[0][0]} on 1"
        yield Figure(against, many / few, RATIO, 1.3)
    yield Figure(f"memory (PSS) per device, {what}", memory / 1e6, MEGABYTES, 45)
    yield Figure(f"launch to the end of round 1, {what}", cost.first_round_s, SECONDS)


def simulated(smoke):
    """The whole command, records and report included, beyond what it costs with ten devices."""
    (idle, few, many), rounds = (10, 300, 600) if smoke else (10, 1000, 10_000), 6
    costs = {}
    for devices in idle, few, many:
        given = {
            "clock": "simulated",
            "scheme": "sd-hfsl",
            "model": "lenet",
            "rounds": rounds,
            "data": {"name": "digits", "shards": 10},
            "devices": {"count": devices},
            "edges": {"count": 10},
            "planner": "joint",
            "estimator": "adaptive",
        }
        with scratch() as folder:
            costs[devices] = whole(splitbed_run(given, folder / "run", report=True), every_s=0.1)
    what = f"{many:,} simulated devices under `joint`"
    for index, measure in enumerate(("time", "memory")):
        small, large = ((costs[n][index] - costs[idle][index]) / (n - idle) for n in (few, many))
        if small <= 0:
            raise RuntimeError(f"{few:,} devices took no more {measure} than {idle}; is it busy?")
        yield Figure(
            f"{measure} per device, {what} against {few:,}", large / small, RATIO, NEAR_LINEAR
        )
    round_s = (costs[many][0] - costs[idle][0]) / rounds
    yield Figure(f"time a round, {what}", round_s * 1e3, MILLISECONDS)
    yield Figure(f"peak memory (PSS), {what}", costs[many][1] / 1e6, MEGABYTES)


def compose(smoke):
    devices = 2 if smoke else 6
    with Stack() as stack:
        yield Figure("image, without its base's wheels", stack.image_bytes() / 1e6, MEGABYTES, 1200)
        began = time.monotonic()
        stack.up(devices, scenario="quickstart")
        stack.wait_for_a_round()
        what = f"`docker compose up` to the end of round 1, {devices} devices"
        yield Figure(what, time.monotonic() - began, SECONDS, 20)
