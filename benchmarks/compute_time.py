"""Whether a node's computing time is its own, on every clock, and true to a physical run."""

import os
import statistics
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from table import CHANGE, Figure
from watching import scratch

from splitbed.doctor import probes
from splitbed.launch.local import end_reused_testbed, reusing_testbed

NETS = Path(__file__).with_name("nets.py")
FAST_LINKS = dict.fromkeys(("uplink", "downlink"), "100000 Gbit/s")
ARES_S = {(): 3.574, (1,): 1.947, (2,): 3.148, (3,): 3.984}
"""By cuts: the median seconds for a batch of 100 on a Raspberry Pi, at 70 Mbit/s each way. They are
from the logs of Samikwa, Di Maio and Braun, "ARES: Adaptive Resource-Aware Split Learning for
Internet of Things", Computer Networks 218 (2022)."""


@contextmanager
def warm_testbeds():
    """Runs of one fleet share their processes, and every profile is measured anew."""
    with (
        scratch() as cache,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache)),
        reusing_testbed(),
    ):
        yield
        end_reused_testbed()


def first_device_s(clock, batches, rounds, **changes):
    """The median computing time of device-0, in a fleet of these (count, batch size) groups."""
    link = {"uplink": "100 Mbit/s", "downlink": "100 Mbit/s"}
    devices = [{"count": n, "batch_size": size, "speed": "8 GFLOP/s"} | link for n, size in batches]
    given = probes.identical_devices(clock, 2, rounds) | {"devices": devices}
    given["edges"] |= {"count": 1, "speed": "20 GFLOP/s"}
    records = probes.run_probe(given | {"emulation": {"time_scale": 1}} | changes)
    return statistics.median(line["devices"][0]["compute_s"] for line in records)


def same_work(smoke):
    """Each case against the same device beside one like it, on the virtual clock."""
    many, rounds = (3, 2) if smoke else (31, 15)
    sizes = [1] if smoke else [1, 32, 256]
    with warm_testbeds():
        alone = {size: first_device_s("virtual", [(2, size)], 2 * rounds) for size in sizes}
        for label, count in ("a peer with batch 256", 1), (f"{many} peers with batch 32", many):
            for clock in "virtual", "realtime":
                for size in sizes:
                    peers = count, 256 if count == 1 else 32
                    seconds = first_device_s(clock, [(1, size), peers], rounds)
                    what = f"time of batch {size} beside {label}, {clock}"
                    yield Figure(what, seconds / alone[size] - 1, CHANGE, 0.1)
        dense, depthwise = (
            first_device_s("virtual", [(2, 32)], 2 * rounds, **_around(body=body))
            for body in ("dense", "depthwise")
        )
    yield Figure("time with other layers on the edge", depthwise / dense - 1, CHANGE, 0.1)


def _around(**options):
    model = {"name": f"{NETS}:around", **options}
    return {"model": model, "planner": {"name": "fixed", "cuts": [2, 3]}}


def doubling(smoke):
    """The two smallest blocks are not repeated, so the work grows by a little less than that."""
    with warm_testbeds():
        for clock in "virtual", "realtime":
            once, twice = (
                first_device_s(clock, [(2, 32)], 2 if smoke else 15, **_around(repeats=repeats))
                for repeats in (4, 8)
            )
            yield Figure(
                f"time of twice the work against 2x, {clock}", twice / once / 2 - 1, CHANGE, 0.2
            )


def simulated(smoke):
    """A compute-bound round: two devices at the widest cuts, on links that take no time."""
    rounds = {"lenet": 60, "cnn": 30, "transformer": 20, "alexnet": 8, "vgg16": 6, "resnet18": 5}
    levers = {"plain": {}, "int8 and 4 micro-batches": {"codec": "int8", "micro_batches": 4}}
    with warm_testbeds():
        for model in ["lenet"] if smoke else rounds:
            for label, lever in levers.items():
                given = {
                    "scheme": "u-sfl",
                    "model": model,
                    "rounds": 2 if smoke else rounds[model],
                    "data": {"name": f"{NETS}:colour_images", "shards": 1},
                    "train": {
                        "lr": 0.001,
                        "eval_every": 0,
                        "micro_batches": lever.get("micro_batches", 1),
                    },
                    "codec": lever.get("codec", "fp32"),
                    "planner": "fixed",
                    "devices": {"count": 2, "speed": "2 GFLOP/s", **FAST_LINKS},
                    "edges": {"count": 1, "speed": "10 GFLOP/s"},
                }
                virtual, simulation = (
                    _round_s(given | {"clock": c}) for c in ("virtual", "simulated")
                )
                what = f"round time, simulated against virtual, `{model}`, {label}"
                yield Figure(what, simulation / virtual - 1, CHANGE, 0.05)


def _round_s(given):
    return statistics.median(line["latency_s"] for line in probes.run_probe(given))


def ares(smoke):
    """The device's speed is set from the unsplit time alone, and the server takes no time."""

    def round_s(cuts, gflops):
        link = dict.fromkeys(("uplink", "downlink"), "70 Mbit/s")
        return _round_s(
            {
                "scheme": "sfl" if cuts else "fl",
                "model": f"{NETS}:ares",
                "rounds": 2 if smoke else 20,
                "data": f"{NETS}:colour_images",
                "train": {"batch_size": 100, "lr": 0.001, "eval_every": 0},
                "planner": {"name": "fixed", "cuts": cuts},
                "devices": {"count": 1, "speed": f"{gflops:f} GFLOP/s", **link},
                "edges": {"count": 1, "speed": "100000 GFLOP/s"},
                "emulation": {"charge_weights": False},
            }
        )

    with warm_testbeds():
        gflops = round_s([], 1) / ARES_S[()]
        for cuts in filter(None, ARES_S):
            error = round_s(list(cuts), gflops) / ARES_S[cuts] - 1
            yield Figure(f"against a Raspberry Pi, cut after block {cuts[0]}", error, CHANGE, 0.15)
