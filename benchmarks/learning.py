"""Real data through live services: the accuracy reached, and the memory that large fleets take.

python benchmarks/learning.py DATA [CASE...]

DATA is a folder with mnist/, cifar10/ and ham10000/ in it. Each case is a scenario in scenarios/.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional
from watching import whole

from splitbed.scenarios.load import read_scenario
from splitcore.data import loader
from splitcore.learning.models import MODELS, Task
from splitcore.usercode import UserFiles

SCENARIOS = Path(__file__).with_name("scenarios")
CASES = {
    "mnist": ("mnist", []),
    "cifar10": ("cifar10", []),
    "ham10000": ("ham10000", []),
    **{
        f"fleet-{model}-{scheme}": (
            "fleet",
            [f"model={model}", f"scheme={scheme}", f"planner={planner}"],
        )
        for model in ("alexnet", "vgg16", "resnet18")
        for scheme, planner in (("sd-hfsl", "alternating"), ("u-psl", "lscra"))
    },
}


def testbed(file, settings, out):
    """The run's summary, and the most memory (PSS) that all its processes had at once."""
    options = [word for setting in settings for word in ("--set", setting)]
    command = [sys.executable, "-m", "splitbed", "run", file, "--out", out, *options]
    _, peak = whole(command, every_s=1)
    return json.loads((out / "summary.json").read_text()), peak


def centralised(scenario):
    """The accuracy of one model that trains on as many samples a step as all devices together."""
    data = loader.load(scenario.data, loader.fingerprint(scenario.data), UserFiles({}))
    x, y, x_test, y_test = (
        torch.from_numpy(array)
        for part in (data.train, data.test)
        for array in part.batch(slice(None))
    )
    torch.manual_seed(scenario.seed)
    model = MODELS[scenario.model.name](Task(x.shape[1:], data.classes), **scenario.model.options)
    train = scenario.train
    optimizer = torch.optim.SGD(
        model.parameters(), train.lr, train.server_momentum, weight_decay=train.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, scenario.rounds)
    for _ in range(scenario.rounds):
        rows = torch.randperm(len(y))[: train.batch_size * scenario.device_count]
        optimizer.zero_grad()
        functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        guesses = torch.cat([model.eval()(batch).argmax(1) for batch in x_test.split(256)])
    return (guesses == y_test).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        stem, settings = CASES[name]
        file = str(SCENARIOS / f"{stem}.yaml")
        settings = [*settings, f"data.path={arguments.data / read_scenario(file).data.name}"]
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            summary, peak = testbed(file, settings, Path(folder, "run"))
        line = f"{name}: {time.monotonic() - began:.0f} s, {peak / 1e9:.2f} GB"
        line += f", device-rounds {summary['device_rounds']}"
        for key in ("accuracy", "balanced_accuracy") if summary["accuracy"] is not None else ():
            line += f", {key} {summary[key]:.1%} (majority {summary[f'majority_{key}']:.1%})"
        if name == "cifar10":
            line += f", centralised {centralised(read_scenario(file, settings)):.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
