"""The `data` section of a scenario."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from splitcore.config.fields import Amount, Count, Named, NoneByName, Positive, one_of
from splitcore.errors import unknown
from splitcore.usercode import file_of

DATASETS = "digits", "mnist", "fashion-mnist", "cifar10", "ham10000", "images", "npz"


def _dataset(name: str) -> str:
    if name not in DATASETS and not file_of(name):
        raise ValueError(unknown("dataset", name, [*DATASETS, "FILE.py:FUNCTION"]))
    return name


class DataConfig(Named):
    """`data: mnist` is short for `data: {name: mnist}`."""

    name: Annotated[str, AfterValidator(_dataset)] = Field(
        default="digits", examples=list(DATASETS)
    )
    """A built-in or `FILE.py:FUNCTION`. See [Data](data.md)."""
    path: Annotated[str | None, NoneByName] = None
    """The dataset's file or folder."""
    image_size: Annotated[Annotated[Count, Field(le=4096)] | None, NoneByName] = None
    """The side, in pixels, that `images` and `ham10000` are resized to."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for your own data function."""
    partition: Annotated[str, one_of("partition", ("iid", "labels", "dirichlet"))] = "iid"
    """`iid`, `labels` or `dirichlet`. See [Shards](data.md#shards)."""
    labels_per_device: Count = 2
    """The number of classes in a shard, under `partition: labels`."""
    alpha: Annotated[Positive, Field(ge=1e-6, le=1e9)] = 0.5
    """The concentration, under `partition: dirichlet`. A lower value gives each shard fewer
    classes."""
    shards: Annotated[Count | None, NoneByName] = None
    """The number of shards that the training set is divided into. By default there is one for each
    device. With fewer, devices share them."""
    samples_per_device: Annotated[Count | None, NoneByName] = None
    """The number of samples in every shard."""
    shard_sizes: Annotated[tuple[Count, ...] | None, NoneByName] = None
    """The number of samples in each shard, as in `[10, 30, 60]`."""
    imbalance: Annotated[Amount, Field(le=10)] = 0.0
    """The sigma of the log-normal distribution that shard sizes are drawn from."""

    @model_validator(mode="after")
    def _keys_fit_each_other(self) -> Self:
        if self.name in ("npz", "images") and self.path is None:
            raise ValueError(f"{self.name} needs a path, as in {{name: {self.name}, path: ...}}")
        if self.name == "digits" and self.path is not None:
            raise ValueError("digits is bundled and takes no path; set the name of the data too")
        if self.image_size and self.name not in ("ham10000", "images"):
            raise ValueError(f"image_size is for ham10000 and images, not {self.name}")
        if self.arguments and not file_of(self.name):
            raise ValueError(f"arguments are for your own FILE.py:FUNCTION, not {self.name}")
        if sum(map(bool, (self.samples_per_device, self.shard_sizes, self.imbalance))) > 1:
            raise ValueError("set only one of samples_per_device, shard_sizes and imbalance")
        if self.shard_sizes and self.shards not in (None, len(self.shard_sizes)):
            raise ValueError(
                f"shards is {self.shards}, but shard_sizes has {len(self.shard_sizes)}"
            )
        return self

    def shard_count(self, devices: int) -> int:
        return self.shards or len(self.shard_sizes or ()) or devices

    def stated_sizes(self, count: int) -> list[int] | None:
        """Each shard's size, or None if the shards are to cover the training set."""
        if self.samples_per_device:
            return [self.samples_per_device] * count
        return list(self.shard_sizes) if self.shard_sizes else None
