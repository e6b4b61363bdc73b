"""`splitbed profile`: a model's blocks, measured on this host."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from rich import box
from rich.table import Table

from splitbed.job import make_job
from splitbed.scenario_file import read_scenario, settled
from splitcore import heap
from splitcore.data import sources
from splitcore.errors import SplitbedError
from splitcore.learning import profiling
from splitcore.learning.building import build_and_profile, build_network
from splitcore.learning.models import Task
from splitcore.profile import Profile
from splitcore.recipe import Data
from splitcore.usercode import UserFiles

_FOR_COLOUR = "cnn", "alexnet", "vgg16", "resnet18", "transformer"


def measure(
    model: str, settings: Sequence[str], shape: str | None, classes: int
) -> tuple[Profile, str]:
    """The profile, and in words what it was measured on."""
    torch.set_num_threads(1)
    heap.keep_freed_memory()
    if from_file := Path(model).suffix in (".yaml", ".yml"):
        scenario = read_scenario(model, settings)
    else:
        scenario = settled({"model": model, "clock": "simulated"}, settings, "profile")
    if scenario.model_is_profile:
        raise SplitbedError(f"{scenario.model.name} is a profile already; name a model")
    if not shape and not from_file and scenario.data == Data() and model in _FOR_COLOUR:
        shape = "3x32x32"
    job, batch_size = make_job(scenario), scenario.train.batch_size
    files = UserFiles(job.files)
    if shape:
        task = Task(_sides(shape), classes)
        samples = torch.rand(max(batch_size, 4), *task.shape)
        network = build_network(scenario, files, task, samples[:4])
        with files.blamed(f"running the model on samples of shape {task.shape}"):
            profile = profiling.profile(network, network.fitted(samples[:batch_size]))
    else:
        dataset = sources.outline(scenario.data) or sources.load(
            scenario.data, job.data_fingerprint, files
        )
        batch_size = min(batch_size, len(dataset.train))
        try:
            _, profile = build_and_profile(scenario, files, dataset, [batch_size])
        except SplitbedError as error:
            hint = "; for other samples, give --shape" if "of shape" in str(error) else ""
            raise SplitbedError(f"{error}{hint}") from None
        shape = "x".join(map(str, dataset.train.x.shape[1:]))
    return profile, f"for one sample of {shape}, timed in batches of {batch_size} on one thread"


def _sides(shape: str) -> tuple[int, ...]:
    sides = re.split(r"[x,]", shape.replace(" ", ""))
    if not all(side.isdecimal() and int(side) for side in sides):
        raise SplitbedError(f"--shape {shape}: write a sample's sides, as in 3x32x32")
    if torch.Size(map(int, sides)).numel() > 2**26:
        raise SplitbedError(f"--shape {shape}: a sample has at most {2**26:,} numbers")
    return tuple(map(int, sides))


def table(profile: Profile) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, show_footer=True, pad_edge=False, collapse_padding=True)
    shown.add_column("", justify="right")
    shown.add_column("block", "total", overflow="fold")
    columns = {
        "forward\nMFLOP": ("forward_flops", 1e-6, 2),
        "backward\nMFLOP": ("backward_flops", 1e-6, 2),
        "forward\nms": ("forward_s", 1e3, 3),
        "backward\nms": ("backward_s", 1e3, 3),
        "output\nkB": ("output_bytes", 1e-3, 2),
        "weights\nkB": ("weight_bytes", 1e-3, 1),
    }
    cells = []
    for heading, (key, scale, digits) in columns.items():
        values = [getattr(block, key) * scale for block in profile.blocks]
        total = "" if key == "output_bytes" else f"{sum(values):,.{digits}f}"
        shown.add_column(heading, total, justify="right", no_wrap=True)
        cells.append([f"{value:,.{digits}f}" for value in values])
    for number, (block, *row) in enumerate(zip(profile.blocks, *cells, strict=True), 1):
        shown.add_row(str(number), block.name, *row)
    return shown
