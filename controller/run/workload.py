"""What a run trains: the model's profile, and each device's shard and batch size."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from splitcore.arrays import Ints
from splitcore.config.fields import PluginSpec
from splitcore.config.scenario import Scenario
from splitcore.data import loader
from splitcore.data.dataset import Dataset
from splitcore.data.loader import OnProgress
from splitcore.data.partition import partition
from splitcore.errors import SplitbedError, first_problem
from splitcore.schedule.profile import CodecCost, Profile
from splitcore.usercode import UserFiles
lazy from splitcore.codecs.apply import CodecSet

# These load torch, which a simulation of a profile never needs.
lazy from splitcore.learning.model_factory import (
    batch_norm_notes,
    build_and_profile,
    takes_labels_as_given,
)
lazy from splitcore.learning.split_model import SplitModel

type _LazySplitModel = SplitModel
"""A dataclass evaluates its annotations, but not an alias's value, so the import stays lazy."""


@dataclass(frozen=True)
class ModelAndData:
    """The real model and data, which a bare profile does not have."""

    split_model: _LazySplitModel
    dataset: Dataset
    rows: list[Ints]
    """By device: the indices of its samples in the training set."""
    rows_by_shard: list[Ints]
    files: UserFiles
    notes: list[str]
    """Messages for the user on where training differs from an ordinary PyTorch loop."""

    def describe(self) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "train": len(dataset.train),
            "test": len(dataset.test),
            "shape": dataset.train.x.shape[1:],
            "classes": dataset.classes,
            "class_names": dataset.class_names or None,
            "left_out": dataset.notes,
        }


@dataclass(frozen=True)
class Workload:
    """The profile, the devices' shard and batch sizes in samples, and any real model and data."""

    profile: Profile
    shards: list[int]
    """By device: the index of its shard. Where there are too few shards, devices share them."""
    shard_sizes: list[int]
    batch_sizes: list[int]
    model_and_data: ModelAndData | None
    codec_costs: Mapping[str, CodecCost]
    sizes_by_shard: list[int]

    def with_shards(self, scenario: Scenario, shards: list[int]) -> Workload:
        """This workload for the devices of `scenario`, where device d has shard `shards[d]`."""
        sizes = [self.sizes_by_shard[shard] for shard in shards]
        model_and_data = self.model_and_data and dataclasses.replace(
            self.model_and_data, rows=[self.model_and_data.rows_by_shard[shard] for shard in shards]
        )
        batch_sizes = _batch_sizes(scenario, sizes)
        return dataclasses.replace(
            self,
            shards=shards,
            shard_sizes=sizes,
            batch_sizes=batch_sizes,
            model_and_data=model_and_data,
        )


def prepare(
    scenario: Scenario,
    files: UserFiles,
    data_fingerprint: str,
    on_progress: OnProgress = lambda _: None,
) -> Workload:
    """Load and partition the data, and build and profile the model."""
    if scenario.model_is_profile:
        return without_data(scenario, _read_profile(scenario.model.name, files), files)
    dataset = loader.outline(scenario.data) if scenario.clock == "simulated" else None
    dataset = dataset or loader.load(scenario.data, data_fingerprint, files, on_progress)
    if (kept := scenario.train.eval_samples or len(dataset.test)) < len(dataset.test):
        spread = np.argsort(dataset.test.y.reshape(len(dataset.test), -1)[:, 0], kind="stable")
        rows = spread[np.linspace(0, len(spread) - 1, kept).astype(int)]
        dataset = dataset.with_test_rows(rows)
    count = scenario.data.shard_count(scenario.device_count)
    cut = partition(dataset.train.y, scenario.data, count, scenario.seed)
    shards, sizes = _first_shards(scenario), [len(shard) for shard in cut]
    batch_sizes = _batch_sizes(scenario, [sizes[shard] for shard in shards])

    split_model, profile = build_and_profile(scenario, files, dataset, batch_sizes)
    if dataset.with_original_labels and takes_labels_as_given(split_model, dataset):
        dataset = dataset.with_original_labels
        split_model, profile = build_and_profile(scenario, files, dataset, batch_sizes)
    model_and_data = ModelAndData(
        split_model, dataset, [], cut, files, batch_norm_notes(scenario, split_model)
    )
    return Workload(
        profile, [], [], [], model_and_data, _codec_costs(scenario, files), sizes
    ).with_shards(scenario, shards)


def without_data(scenario: Scenario, profile: Profile, files: UserFiles | None = None) -> Workload:
    """A workload from a profile alone. Shards have their stated sizes, or else that of a batch."""
    count = scenario.data.shard_count(scenario.device_count)
    largest = max(group.batch_size or scenario.train.batch_size for group in scenario.devices)
    sizes = scenario.data.stated_sizes(count) or [largest] * count
    unassigned = Workload(
        profile, [], [], [], None, _codec_costs(scenario, files or UserFiles({})), sizes
    )
    return unassigned.with_shards(scenario, _first_shards(scenario))


def _codec_costs(scenario: Scenario, files: UserFiles) -> Mapping[str, CodecCost]:
    if all(codec == PluginSpec(name="fp32") for codec in scenario.codec.by_tensor_kind.values()):
        return {}
    return CodecSet(scenario, files).codec_costs()


def _batch_sizes(scenario: Scenario, shard_sizes: list[int]) -> list[int]:
    asked = (group.batch_size or scenario.train.batch_size for group in scenario.device_groups())
    return list(map(min, asked, shard_sizes, strict=True))


def _first_shards(scenario: Scenario) -> list[int]:
    count = scenario.data.shard_count(scenario.device_count)
    return [device % count for device in range(scenario.device_count)]


def _read_profile(path: str, files: UserFiles) -> Profile:
    text = files.path(path).read_text(encoding="utf-8-sig", errors="replace")
    try:
        return Profile.model_validate_json(text)
    except ValidationError as error:
        raise SplitbedError(f"{path}: {first_problem(error)}") from None
