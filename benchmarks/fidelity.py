"""How far the emulation is from what a scenario states, and the clocks from each other."""

import statistics
import subprocess
import sys

from stack import Stack
from table import CHANGE, SHARE, Figure
from watching import PLAIN

from controller.backends.live.time_scale import for_transfers
from splitbed.doctor import probes
from splitbed.scenarios.load import read_scenario
from splitcore.runtime import host

NEIGHBOUR = """
import time
memory = bytearray(200_000_000)
while True:
    bytes(memory) if time.monotonic() % 1.4 < 0.7 else time.sleep(0.05)
"""


def paced(smoke):
    yield from _links("paced", 2 if smoke else 16, None)


def htb(smoke):
    count = 2 if smoke else 16
    with Stack() as stack:
        stack.up(devices=count, scenario="")
        stack.wait_for_replicas()
        yield from _links("htb", count, stack.address)


def _links(shaper, count, address):
    """Transfers of 50 ms, where a fixed delay counts most, and of 400 ms.

    The probe's nodes are absurdly fast, to keep its links busy, so `auto` is given its links alone.
    """
    for by_default in True, False:
        transfers = []
        for seconds, rounds in (probes.SHORTEST_TRANSFER_S, 8), (0.4, 2):
            scale = max(by_default * for_transfers(seconds, count / host.cores()), 1)
            records = probes.run_probe(probes.links(count, seconds, rounds, scale), address)
            if (busy := {line["participants"] for line in records}) != {count}:
                raise RuntimeError(f"{busy} links were busy, not {count}")
            transfers += probes.transfers(records)
        if (used := {transfer.shaper for transfer in transfers}) != {shaper}:
            raise RuntimeError(f"the links were shaped by {used}, not {shaper}")
        slowed = "slowed as by default" if by_default else "not slowed"
        for way in "up", "down":
            median, worst = probes.median_and_worst([t for t in transfers if t.direction == way])
            what = f"error of {way}link transfers, {count} links of 1-300 Mbit/s at once, {slowed}"
            yield Figure(f"{what}, median", median, SHARE, probes.LINK_MEDIAN)
            yield Figure(f"{what}, worst", worst, SHARE, probes.LINK_WORST)


def drift(smoke):
    """A neighbour copies memory in bursts, which slows the host's caches and so its CPU clock."""
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as neighbour:
        try:
            records = probes.run_probe(probes.identical_devices("virtual", 8, 10 if smoke else 120))
        finally:
            neighbour.kill()
    for key, what in ("cpu_s", "CPU time"), ("duration_s", "emulated compute"):
        totals = [
            sum(s[key] for d in line["devices"] for s in d["steps"] if s["resource"] == "device")
            for line in records
        ]
        spread = statistics.stdev(totals) / statistics.mean(totals)
        yield Figure(
            f"deviation of the devices' {what} between rounds, on a busy host", spread, SHARE
        )


def clocks(smoke):
    """The quickstart through its three contexts, on the same draws and at the same cuts."""
    each = 1 if smoke else 8
    settings = [f"rounds={3 * each}", f"world.context_rounds={each}", "deadline=none"]
    given = read_scenario("quickstart", settings).model_dump(mode="json") | PLAIN

    def latencies(clock, compute):
        records = probes.run_probe(given | {"clock": clock, "emulation": {"compute": compute}})
        return [line["latency_s"] for line in records]

    virtual, realtime = latencies("virtual", "measured"), latencies("realtime", "measured")
    error = sum(virtual) / sum(realtime) - 1
    yield Figure("mean round time, virtual against realtime", error, CHANGE, 0.03)
    pairs = zip(latencies("simulated", "modelled"), latencies("virtual", "modelled"), strict=True)
    error = max((simulated / modelled - 1 for simulated, modelled in pairs), key=abs)
    yield Figure("worst round time, simulated against virtual and modelled", error, CHANGE, 0.01)
