"""The presets `pi4` and `pi5`: python benchmarks/raspberry_pi.py train_seconds.csv [--write]

It fits each board's operator costs to published training times of timm models, and prints the error
on each model family when that family is left out of the fit. `--write` replaces the presets.

The file has the columns board, model, batch, train_s_per_batch and finetune_s_per_batch, from the
results of github.com/jafermarq/federated-embedded-vision at 17ecd8b. Fine-tuning trains only the
classifier, so its time is taken for a forward pass.
"""

import argparse
import csv
import math
import re
from typing import NamedTuple

import numpy as np
import timm
import torch
from torch.nn import functional

from splitbed.calibrate import fit
from splitbed.calibrate.measure import Check, as_hardware, validation
from splitcore.config import hardware
from splitcore.config.power import Power
from splitcore.config.train import TrainConfig
from splitcore.learning.compute_device import ComputeDevice
from splitcore.learning.split_model import SplitModel
from splitcore.profiling.operator_counts import OperatorCounter
from splitcore.profiling.profiler import Profiler
from splitcore.profiling.reference_workload import FLOPS, ReferenceWorkload

DEPTHWISE = hardware.OPERATOR_KINDS.index("depthwise")
SOURCE = (
    "Raspberry Pi {number}, all four cores. Times: fitted to github.com/jafermarq/"
    "federated-embedded-vision at 17ecd8b, for timm models on 224x224 images. The cost of a call "
    "is assumed, and the speed is predicted. Power: {power}"
)
POWER = {
    "pi4": (
        Power(compute="6.35 W", send="4.35 W", receive="4.35 W", idle="2.7 W"),
        "computing and sending are the middles of the ranges in "
        "github.com/eekaireb/ns3-fl-network, receiving is assumed to equal sending, and idle is "
        "from chipwired.com/raspberry-pi-power-use.",
    ),
    "pi5": (
        Power(compute="12.7 W", send="4.9 W", receive="4.9 W", idle="3.25 W"),
        "computing is an upper bound, from a stress test in "
        "github.com/geerlingguy/top500-benchmark. Idle is the middle of the 3.0 to 3.5 W that "
        "fromdev.com gives, and the radio is assumed to add what it does on a Pi 4.",
    ),
}


class Row(NamedTuple):
    model: str
    family: str
    batch_size: int
    trains: bool
    counts: np.ndarray
    seconds: float


def timm_name(short):
    suffixes = {"vit": "_patch16_224", "deit": "_patch16_224", "maxvit": "_tf_224"}
    return short.replace("mlpmixer_b16", "mixer_b16_224") + suffixes.get(short.split("_")[0], "")


def family_of(short):
    """DeiT has ViT's architecture, so they are left out together."""
    return re.sub(r"^resnet\d+", "resnet", short.split("_")[0]).replace("deit", "vit")


def counts_of(short, batch_size):
    model = timm.create_model(timm_name(short))
    split_model = SplitModel(model, {"all": model}, functional.cross_entropy)
    (block,) = Profiler(split_model, torch.rand(3, 3, 224, 224), torch.arange(3)).counted().blocks
    both = block.forward_operators, block.backward_operators
    counts = np.array(
        [fit.as_array({k: c.at(batch_size) for k, c in each.items()}) for each in both]
    )
    elementwise = hardware.OPERATOR_KINDS.index("elementwise")
    counts[1, elementwise, 2] += TrainConfig().update_passes * block.trainable_bytes
    return counts


def read_rows(file):
    rows, counts = {"pi4": [], "pi5": []}, {}
    with open(file, newline="") as lines:
        for line in csv.DictReader(lines):
            name, size = line["model"], int(line["batch"])
            if not timm.is_model(timm_name(name)):
                continue
            if (name, size) not in counts:
                counts[name, size] = counts_of(name, size)
            for trains, column in (True, "train_s_per_batch"), (False, "finetune_s_per_batch"):
                if not math.isnan(seconds := float(line[column])):
                    own = counts[name, size] * np.array([1, trains])[:, None, None]
                    row = Row(name, family_of(name), size, trains, own, seconds)
                    rows[line["board"].removeprefix("r")].append(row)
    return rows


def prior(costs, width):
    """Batches of 16 cannot show what a call costs, so that stays at its guess.

    Bytes cost about the same in every kind of operator. Convolutions have other kernels for each
    direction, and the depthwise ones are far from all the rest.
    """
    kinds = len(hardware.OPERATOR_KINDS)
    by_kind, by_direction = np.tile([0, 0.5, 0.2], (kinds, 1)), np.tile([0, 0.1, 0.1], (kinds, 1))
    by_direction[[hardware.OPERATOR_KINDS.index(k) for k in ("convolution", "pointwise")], 1] = 0.5
    by_kind[DEPTHWISE], by_direction[DEPTHWISE] = (0, 2, 2), (0, 1.5, 1.5)
    return fit.Prior(costs, (0, 2 * width, 2 * width), width * by_kind, width * by_direction)


def fitted(rows, without=None):
    """Costs by board. The Pi 5 has fewer rows, so it starts from the Pi 4's costs."""

    def of(board, start):
        kept = [row for row in rows[board] if row.family != without]
        counts, seconds = (
            np.array([getattr(r, key) for r in kept]) for key in ("counts", "seconds")
        )
        return fit.fit_costs(counts, seconds, start)

    start = fit.uniform_costs(per_call=5e-5, per_flop=5e-11, per_byte=5e-10)
    start[:, DEPTHWISE, 1:] *= 10
    pi4 = of("pi4", prior(start, 1))
    return {"pi4": pi4, "pi5": of("pi5", prior(pi4 / 2, 0.5))}


def left_out(rows, trains=True):
    checks = {board: [] for board in rows}
    for family in dict.fromkeys(row.family for row in rows["pi4"]):
        for board, costs in fitted(rows, without=family).items():
            checks[board] += [
                Check(
                    r.model,
                    r.batch_size,
                    r.counts[0, :, 1].sum() / r.batch_size,
                    r.seconds,
                    (r.counts * costs).sum(),
                )
                for r in rows[board]
                if (r.family, r.trains) == (family, trains)
            ]
    return checks


def reference_speed(costs):
    workload = ReferenceWorkload(ComputeDevice("cpu"))
    with (counter := OperatorCounter(lambda: None)):
        workload.run()
    return FLOPS / (fit.as_array(counter.counts[None]) * costs.mean(axis=0)).sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    rows = read_rows(arguments.file)
    training, forward = left_out(rows), left_out(rows, trains=False)
    for board, costs in fitted(rows).items():
        for label, checks in ("training", training[board]), ("forward only", forward[board]):
            found, worst = validation(checks), max(checks, key=lambda check: abs(check.error))
            print(
                f"{board}, {label}, {len(checks)} models: {found.median_error:.1%} at the median, "
                f"{worst.error:+.1%} at worst ({worst.name}); the targets are 10% and 30%"
            )
        if arguments.write:
            power, words = POWER[board]
            source = SOURCE.format(number=board[-1], power=words)
            made = as_hardware(
                board, source, reference_speed(costs), costs, validation(training[board]), power
            )
            (hardware.PRESET_FOLDER / f"{board}.json").write_text(made.to_text())
