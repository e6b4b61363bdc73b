"""What a run trains: the model's profile, and each device's shard and batch size."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from splitcore.arrays import Ints
from splitcore.data import sources
from splitcore.data.dataset import Dataset
from splitcore.data.partition import partition
from splitcore.data.sources import Say
from splitcore.errors import SplitbedError, first_problem
from splitcore.fields import Choice
from splitcore.profile import Coding, Profile
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles

if TYPE_CHECKING:
    from splitcore.learning.network import Network


@dataclass(frozen=True)
class Material:
    """The real model and data, which a bare profile does not have."""

    network: "Network"
    dataset: Dataset
    rows: list[Ints]
    """By device: its part of the training set."""
    files: UserFiles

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
    profile: Profile
    shards: list[int]
    """By device: which shard it has. Where there are too few, devices share them."""
    shard_sizes: list[int]
    batch_sizes: list[int]
    material: Material | None
    codings: Mapping[str, Coding]


def prepare(
    scenario: Scenario, files: UserFiles, data_fingerprint: str, say: Say = lambda _: None
) -> Workload:
    if scenario.model_is_profile:
        return without_data(scenario, _read_profile(scenario.model.name, files), files)
    dataset = sources.outline(scenario.data) if scenario.clock == "simulated" else None
    dataset = dataset or sources.load(scenario.data, data_fingerprint, files, say)
    if (kept := scenario.train.eval_samples or len(dataset.test)) < len(dataset.test):
        spread = np.argsort(dataset.test.y.reshape(len(dataset.test), -1)[:, 0], kind="stable")
        rows = spread[np.linspace(0, len(spread) - 1, kept).astype(int)]
        dataset = dataclasses.replace(dataset, test=dataset.test.subset(rows))
    count = scenario.data.shard_count(scenario.device_count)
    cut = partition(dataset.train.y, scenario.data, count, scenario.seed)
    shards, sizes, batch_sizes = _dealt(scenario, [len(shard) for shard in cut])
    # Imported here because a simulation of a profile never needs torch.
    from splitcore.learning.building import build_and_profile

    network, profile = build_and_profile(scenario, files, dataset, batch_sizes)
    material = Material(network, dataset, [cut[shard] for shard in shards], files)
    return Workload(profile, shards, sizes, batch_sizes, material, _codings(scenario, files))


def without_data(scenario: Scenario, profile: Profile, files: UserFiles | None = None) -> Workload:
    """Shards have their stated sizes, or else are as large as a batch."""
    count = scenario.data.shard_count(scenario.device_count)
    largest = max(group.batch_size or scenario.train.batch_size for group in scenario.devices)
    dealt = _dealt(scenario, scenario.data.stated_sizes(count) or [largest] * count)
    return Workload(profile, *dealt, None, _codings(scenario, files or UserFiles({})))


def _codings(scenario: Scenario, files: UserFiles) -> Mapping[str, Coding]:
    if all(codec == Choice(name="fp32") for codec in scenario.codec.legs.values()):
        return {}
    from splitcore.learning.coding import Coder

    return Coder(scenario, files).codings()


def _dealt(scenario: Scenario, shard_sizes: list[int]) -> tuple[list[int], list[int], list[int]]:
    """By device: its shard, that shard's size, and its batch size."""
    shards = [device % len(shard_sizes) for device in range(scenario.device_count)]
    sizes = [shard_sizes[shard] for shard in shards]
    asked = [group.batch_size or scenario.train.batch_size for group in scenario.device_groups()]
    return shards, sizes, list(map(min, asked, sizes))


def _read_profile(path: str, files: UserFiles) -> Profile:
    text = files.path(path).read_text(encoding="utf-8-sig", errors="replace")
    try:
        return Profile.model_validate_json(text)
    except ValidationError as error:
        raise SplitbedError(f"{path}: {first_problem(error)}") from None
