"""Fidelity, speed and size, each beside its target, as a Markdown table.

    python benchmarks/all.py [NAME...] [--repeats N] [--through INTERFACE] [--smoke]

What a ratio compares is measured back to back, anew in each repeat. One repeat of everything takes
about six minutes on two quiet cores. So does `survey`, which runs only when it is named.
Comparisons with Flower use the Python that FLOWER_PYTHON names, or else this one.
"""

import argparse
import os
import platform
import sys
import time
from functools import partial

import compute_time
import fidelity
import size
import speed
import stage_memory
import torch
from interfaces import INTERFACES
from survey import SURVEYS
from table import HEADER, rows

from splitcore.errors import unknown
from splitcore.runtime import host, malloc_tuning
from splitcore.runtime.interrupt import Interrupted

TARGETS = {
    "paced": fidelity.paced,
    "htb": fidelity.htb,
    "same-work": compute_time.same_work,
    "doubling": compute_time.doubling,
    "simulated-time": compute_time.simulated,
    "ares": compute_time.ares,
    "memory": stage_memory.stages,
    "drift": fidelity.drift,
    "clocks": fidelity.clocks,
    "flower": speed.flower,
    "u-shaped": speed.u_shaped,
    "wire": speed.wire,
    "fleet": size.fleet,
    "simulated": size.simulated,
    "compose": size.compose,
}


def chosen():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    known = [*TARGETS, "survey", *SURVEYS]
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--repeats", type=int, default=3, help="by default, 3")
    parser.add_argument("--through", choices=INTERFACES, default="cli", help="for the survey")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    arguments = parser.parse_args()
    if wrong := [name for name in arguments.names if name not in known]:
        parser.error(unknown("benchmark", wrong[0], known))
    if arguments.repeats < 1:
        parser.error("--repeats is at least 1")
    names = [
        each for n in arguments.names or TARGETS for each in (SURVEYS if n == "survey" else [n])
    ]
    return names, arguments.repeats, arguments.through, arguments.smoke


def measured(benchmark, repeats, smoke):
    """Its figures, and in the end whatever stopped it."""
    try:
        for _ in range(repeats):
            yield from benchmark(smoke)
    except Interrupted:
        raise KeyboardInterrupt from None
    except Exception as error:
        yield error


def main():
    names, repeats, through, smoke = chosen()
    # The plain loop gets what the services get: one thread, and an allocator that keeps its memory.
    torch.set_num_threads(1)
    malloc_tuning.keep_freed_memory()
    print(
        f"{host.cores()} cores of {platform.machine()} at a load of {os.getloadavg()[0]:.1f}, "
        f"torch {torch.__version__}. Median (least to most) of {repeats}."
        + (" These are smoke sizes, so nothing is judged." if smoke else "")
    )
    print(f"\n{HEADER}", flush=True)
    began, failed = time.monotonic(), []
    with INTERFACES[through]() as way:
        for name in names:
            benchmark = TARGETS.get(name) or partial(SURVEYS[name], way)
            results = list(measured(benchmark, repeats, smoke))
            print(*rows(name, results, judge=not smoke), sep="\n", flush=True)
            failed += [name] if any(isinstance(each, Exception) for each in results) else []
    print(f"\nThat took {time.monotonic() - began:.0f} s.")
    sys.exit(f"could not measure: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
