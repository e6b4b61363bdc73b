"""What checkpoints cost, and whether a long run with moving cuts and churn stays the same size.

python benchmarks/endurance.py
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

RESTLESS = f"{Path(__file__).parent.parent}/tests/user/planners.py:Restless"
CHURN = """[{kind: kill, node: device, chance: 0.01, rounds: 3},
    {kind: kill, node: edge-1, chance: 0.01, rounds: 5}]"""


def rounds(*settings):
    """A local run's launcher, and the number of each round as it ends."""
    options = [word for setting in settings for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "splitbed", "run", "--out", folder, "--no-report"]
        with psutil.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as launcher:
            for line in launcher.stdout:
                if line.startswith("round"):
                    yield launcher, int(line.replace("/", " ").split()[1])
    if launcher.returncode:
        sys.exit("the run failed")


def flatness():
    print("| Round | Processes | Memory (PSS) | Most threads | Most descriptors |")
    settings = "scheme=u-psl", f"planner={RESTLESS}", f"faults={CHURN}", "train.lr=0.02"
    for launcher, number in rounds(
        "rounds=1001", "deadline=none", "train.eval_every=100", *settings
    ):
        if number % 200 == 0:
            sizes = []
            for process in launcher, *launcher.children(recursive=True):
                with suppress(psutil.Error):
                    memory = process.memory_full_info().pss
                    sizes.append((memory, process.num_threads(), process.num_fds()))
            memory, threads, descriptors = zip(*sizes, strict=True)
            cells = len(sizes), f"{sum(memory) / 1e6:.0f} MB", max(threads), max(descriptors)
            print("|", " | ".join(map(str, (number, *cells))), "|", flush=True)


def checkpoint_cost(*settings):
    """One checkpoint's seconds, from runs with one after every round and with none."""
    seconds = []
    for every in 1, 0:
        same = "rounds=12", "deadline=none", "train.eval_every=0", "train.lr=0.01", "planner=fixed"
        ends = [time.monotonic() for _ in rounds(*same, *settings, f"checkpoint_every={every}")]
        seconds.append((ends[-1] - ends[1]) / 10)
    cost_s = seconds[0] - seconds[1]
    share = cost_s / (cost_s + max(30, 25 * cost_s))
    print(
        f"{', '.join(settings)}: a checkpoint takes {cost_s:.2f} s, {share:.1%} of a run by default"
    )


if __name__ == "__main__":
    checkpoint_cost("scheme=u-psl")
    checkpoint_cost("model=alexnet", "devices.count=2", "train.batch_size=8")
    flatness()
