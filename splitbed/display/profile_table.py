"""`splitbed profile`: a model's blocks, measured on this host."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from rich import box
from rich.table import Table

from splitbed.display import formatting
from splitbed.scenarios.job import make_job
from splitbed.scenarios.load import read_scenario, validated
from splitcore.codecs.apply import CodecSet
from splitcore.config.data import DataConfig
from splitcore.config.scenario import Scenario
from splitcore.data import loader
from splitcore.errors import SplitbedError
from splitcore.learning.model_factory import build_and_profile, build_split_model, trained_sizes
from splitcore.learning.models import Task
from splitcore.profiling.profiler import Profiler
from splitcore.runtime import malloc_tuning
from splitcore.schedule.cost_model import CostModel
from splitcore.schedule.memory import MemoryModel
from splitcore.schedule.profile import Profile
from splitcore.schedule.steps import Step
from splitcore.usercode import UserFiles

_RGB_MODELS = "cnn", "alexnet", "vgg16", "resnet18", "transformer"
"""Built-in models that are profiled on 3x32x32 samples unless data or a shape is given."""


class Measured(NamedTuple):
    """A model's timed profile, with the scenario that built the model."""

    profile: Profile
    scenario: Scenario
    caption: str
    """States the sample shape, batch size and host speed of the measurement."""


def measure(model: str, settings: Sequence[str], shape: str | None, classes: int) -> Measured:
    torch.set_num_threads(1)
    malloc_tuning.keep_freed_memory()
    if from_file := Path(model).suffix in (".yaml", ".yml"):
        scenario = read_scenario(model, settings)
    else:
        scenario = validated({"model": model, "clock": "simulated"}, settings, "profile")
    if scenario.model_is_profile:
        raise SplitbedError(f"{scenario.model.name} is a profile already; name a model")
    if not shape and not from_file and scenario.data == DataConfig() and model in _RGB_MODELS:
        shape = "3x32x32"
    batch_sizes = [group.batch_size or scenario.train.batch_size for group in scenario.devices]
    job, batch_size = make_job(scenario), max(batch_sizes)
    files = UserFiles(job.files)
    if shape:
        task = Task(_parse_shape(shape), classes)
        samples = torch.rand(max(batch_size, 4), *task.shape)
        split_model = build_split_model(scenario, files, task, samples[:4])
        with files.wrap_user_errors(f"running the model on samples of shape {task.shape}"):
            profiler = Profiler(split_model, split_model.to_model_dtype(samples))
            sizes = trained_sizes(scenario, batch_sizes) | {batch_size}
            profile = profiler.timed(sizes, scenario.train, CodecSet(scenario, files))
    else:
        dataset = loader.outline(scenario.data) or loader.load(
            scenario.data, job.data_fingerprint, files
        )
        batch_sizes = [min(size, len(dataset.train)) for size in batch_sizes]
        try:
            _, profile = build_and_profile(scenario, files, dataset, batch_sizes, timed=True)
        except SplitbedError as error:
            hint = "; for other samples, give --shape" if "of shape" in str(error) else ""
            raise SplitbedError(f"{error}{hint}") from None
        shape = "x".join(map(str, dataset.train.x.shape[1:]))
    assert profile.timing is not None
    caption = (
        f"for one sample of {shape}, timed in batches of {profile.timing.batch_size} on one thread "
        "of this host, whose speed is "
        + formatting.quantity(profile.timing.host_flops_per_s, "FLOP/s")
    )
    return Measured(profile, scenario, caption)


def _parse_shape(shape: str) -> tuple[int, ...]:
    sides = re.split(r"[x,]", shape.replace(" ", ""))
    if not all(side.isdecimal() and int(side) for side in sides):
        raise SplitbedError(f"--shape {shape}: write a sample's sides, as in 3x32x32")
    if torch.Size(map(int, sides)).numel() > 2**26:
        raise SplitbedError(f"--shape {shape}: a sample has at most {2**26:,} numbers")
    return tuple(map(int, sides))


def table(profile: Profile) -> Table:
    """Tabulate each block's FLOPs, time and sizes."""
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


def stage_table(profile: Profile, scenario: Scenario) -> tuple[str, Table]:
    """Return a caption and a table of one batch's time, memory and energy on blocks 1 to n.

    The figures are for a device of the scenario's first group.
    """
    group, assumed = scenario.devices[0], profile.timing.batch_size if profile.timing else 1
    samples = min(group.batch_size or scenario.train.batch_size, assumed)
    speed, power = sum(group.speeds) / 2, group.full_power
    costs, memory = CostModel(scenario, profile, {}, group.hardware), MemoryModel(scenario, profile)
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in "blocks", "time", "memory", "energy":
        shown.add_column(heading, justify="right")
    for last in range(1, len(profile.blocks) + 1):
        blocks = tuple(range(1, last + 1))
        seconds = costs.work(("forward", "backward", "update"), blocks, samples) / speed
        peak = memory.stage_bytes(
            [Step("whole_model", "device", 0, blocks, samples, action="forward_backward")], "device"
        )
        energy = formatting.energy(seconds * (power.compute or 0) if power else None)
        shown.add_row(
            f"1-{last}", formatting.duration(seconds), formatting.quantity(peak, "B"), energy
        )
    device = f"{group.hardware.name}, as predicted" if group.hardware else None
    device = device or f"a device of {formatting.quantity(speed, 'FLOP/s')}"
    hint = "" if power else "; for energy, set devices.power or devices.hardware"
    return f"training a batch of {samples} on {device}{hint}", shown
