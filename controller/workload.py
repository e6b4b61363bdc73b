"""What a run trains: the model's profile, and each device's shard and batch size."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from splitcore.data import sources
from splitcore.data.dataset import Dataset
from splitcore.data.partition import partition
from splitcore.data.sources import Say
from splitcore.errors import SplitbedError, first_problem
from splitcore.profile import Profile
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles
from splitcore.world import Ints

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


def prepare(
    scenario: Scenario, files: UserFiles, data_fingerprint: str, say: Say = lambda _: None
) -> Workload:
    count = scenario.data.shard_count(scenario.device_count)
    shards = [device % count for device in range(scenario.device_count)]
    asked = [group.batch_size or scenario.train.batch_size for group in scenario.device_groups()]

    if scenario.model_is_profile:
        stated = scenario.data.stated_sizes(count) or [max(asked)] * count
        sizes = [stated[shard] for shard in shards]
        batch_sizes = list(map(min, asked, sizes))
        return Workload(_read_profile(scenario.model.name, files), shards, sizes, batch_sizes, None)

    dataset = sources.load(scenario.data, data_fingerprint, files, say)
    cut = partition(dataset.train.y, scenario.data, count, scenario.seed)
    rows = [cut[shard] for shard in shards]
    sizes = [len(own) for own in rows]
    batch_sizes = list(map(min, asked, sizes))
    # Imported here because a simulation of a profile never needs torch.
    from splitcore.learning.building import build_and_profile

    network, profile = build_and_profile(scenario, files, dataset, batch_sizes)
    return Workload(profile, shards, sizes, batch_sizes, Material(network, dataset, rows, files))


def _read_profile(path: str, files: UserFiles) -> Profile:
    text = files.path(path).read_text(encoding="utf-8-sig", errors="replace")
    try:
        return Profile.model_validate_json(text)
    except ValidationError as error:
        raise SplitbedError(f"{path}: {first_problem(error)}") from None
