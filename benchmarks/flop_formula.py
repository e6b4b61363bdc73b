"""How wrong is time = FLOPs / speed, and does it matter? python benchmarks/flop_formula.py DATA

Live runs put each block alone on the edge, or first or last on the device, and their records give
its raw CPU seconds. LSCRA then plans the U-PSL preset by FLOPs, and again by those seconds.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from controller.run.in_process import simulate
from controller.run.workload import without_data
from splitbed.scenarios.load import read_scenario
from splitcore.planning import Assignment
from splitcore.schedule.profile import Profile

MODELS = {
    "lenet": ("mnist", 5),
    "alexnet": ("cifar10", 8),
    "vgg16": ("cifar10", 16),
    "resnet18": ("ham10000", 10),
}
REPEATS, BATCH_SIZE = 3, 32


class Walking:
    def plan(self, situation):
        narrow = [(i, j) for i, j in situation.cuts if j == i + 1]
        return {0: Assignment(0, narrow[situation.round % len(narrow)])}


def measure(model, data, length, folder):
    """The model's profile, and each block's median CPU seconds for a batch, both ways."""
    scenario = {
        "rounds": REPEATS * (length - 2),
        "scheme": "u-sfl",
        "model": model,
        "data": {"name": data, "path": str(Path(sys.argv[1], data).resolve())},
        "train": {"batch_size": BATCH_SIZE, "lr": 0.001, "eval_every": 0},
        "devices": {"count": 1},
        "edges": {"count": 1},
        "planner": f"{Path(__file__).resolve()}:Walking",
    }
    (file := folder / "scenario.yaml").write_text(json.dumps(scenario))
    command = [sys.executable, "-m", "splitbed", "run", file, "--out", folder / "run"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    readings = defaultdict(list)
    for line in (folder / "run" / "rounds.jsonl").read_text().splitlines():
        (device,) = json.loads(line)["devices"]
        cpu_s, (i, j) = {s["name"]: s.get("cpu_s") for s in device["steps"]}, device["cuts"]
        readings[j].append(cpu_s["body_forward"] + cpu_s["body_backward"])
        if i == 1:
            readings[1].append(cpu_s["head_forward"] + cpu_s["head_backward"])
        if j == length - 1:
            readings[length].append(cpu_s["tail"])
    profile = Profile.model_validate_json((folder / "run" / "profile.json").read_text())
    return profile, [statistics.median(readings[block]) for block in range(1, length + 1)]


def planned(profile, planner, seed):
    """A round of the U-PSL preset: its cuts and its seconds."""
    scenario = read_scenario("u-psl-paper", ["rounds=1", f"planner={planner}", f"seed={seed}"])
    workload = without_data(scenario, profile)
    return simulate(scenario, workload, lambda result: (result.plan[0].cuts, result.latency_s))[0]


def report(model, profile, seconds):
    flops = [block.forward_flops + block.backward_flops for block in profile.blocks]
    ratios = [s / sum(seconds) / (f / sum(flops)) for s, f in zip(seconds, flops, strict=True)]
    print(f"{model}: {sum(flops) * BATCH_SIZE / sum(seconds) / 1e9:.0f} GFLOP/s on this host")
    print("  measured / formula, by block:", " ".join(f"{ratio:.2f}" for ratio in ratios))
    blocks = (
        block.model_copy(
            update={k: getattr(block, k) * r for k in ("forward_flops", "backward_flops")}
        )
        for block, r in zip(profile.blocks, ratios, strict=True)
    )
    timed = Profile(blocks=tuple(blocks))
    for name, each in ("formula", profile), ("measured", timed):
        cuts, round_s = zip(*(planned(each, "lscra", seed) for seed in range(20)), strict=True)
        print(f"  by {name}: cuts {dict(Counter(cuts))}, {statistics.mean(round_s):.2f} s a round")


if __name__ == "__main__":
    for model, (data, length) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            report(model, *measure(model, data, length, Path(scratch)))
