"""The sections of a scenario that say what is learnt, and how: `data` and `train`."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from splitcore.errors import unknown
from splitcore.fields import (
    Amount,
    Choice,
    Count,
    Fraction,
    Named,
    NoneByName,
    Positive,
    Section,
    Whole,
    one_of,
)
from splitcore.usercode import file_of

DATASETS = "digits", "mnist", "fashion-mnist", "cifar10", "ham10000", "images", "npz"


def _dataset(name: str) -> str:
    if name not in DATASETS and not file_of(name):
        raise ValueError(unknown("dataset", name, [*DATASETS, "FILE.py:FUNCTION"]))
    return name


class Data(Named):
    name: Annotated[str, AfterValidator(_dataset)] = "digits"
    path: str | None = None
    image_size: Annotated[Annotated[Count, Field(le=4096)] | None, NoneByName] = None
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    partition: Annotated[str, one_of("partition", ("iid", "labels", "dirichlet"))] = "iid"
    labels_per_device: Count = 2
    alpha: Annotated[Positive, Field(ge=1e-6, le=1e9)] = 0.5
    shards: Annotated[Count | None, NoneByName] = None
    samples_per_device: Annotated[Count | None, NoneByName] = None
    shard_sizes: Annotated[tuple[Count, ...] | None, NoneByName] = None
    imbalance: Annotated[Amount, Field(le=10)] = 0.0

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
        """Each shard's size, unless the shards are to cover the training set."""
        if self.samples_per_device:
            return [self.samples_per_device] * count
        return list(self.shard_sizes) if self.shard_sizes else None


class Schedule(Named):
    name: Annotated[str, one_of("schedule", ("constant", "step", "linear", "cosine"))] = "constant"
    warmup: Whole = 0
    every: Count = 30
    factor: Annotated[Amount, Field(le=1)] = 0.1

    def share(self, round_number: int, rounds: int) -> float:
        """Of the stated learning rate."""
        if round_number <= self.warmup:
            return max(round_number, 0) / (self.warmup + 1)
        done, total = round_number - 1 - self.warmup, rounds - self.warmup
        return {
            "constant": 1.0,
            "step": self.factor ** (done // self.every),
            "linear": 1 - done / total,
            "cosine": (1 + math.cos(math.pi * done / total)) / 2,
        }[self.name]


class Train(Section):
    batch_size: Count = 32
    local_steps: Annotated[Count, Field(le=10_000)] = 1
    micro_batches: Annotated[Count, Field(le=64)] = 1
    """A split device's batch goes through in this many pieces, whose steps overlap."""
    eval_every: Whole = 10
    eval_samples: Annotated[Count | None, NoneByName] = None
    loss: Choice = Choice(name="cross-entropy")
    optimizer: Annotated[str, one_of("optimizer", ("sgd", "adam", "adamw"))] = "sgd"
    lr: Amount = Field(default_factory=lambda t: 0.1 if t.get("optimizer") == "sgd" else 0.001)
    schedule: Schedule = Schedule()
    momentum: Fraction = 0.0
    weight_decay: Amount = Field(default_factory=lambda t: 0.01 * (t.get("optimizer") == "adamw"))
    betas: tuple[Fraction, Fraction] = 0.9, 0.999
    eps: Positive = 1e-8
    server_momentum: Fraction = 0.0

    @model_validator(mode="after")
    def _momentum_is_for_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"momentum is for sgd; {self.optimizer} has betas")
        return self

    @property
    def state_slots(self) -> tuple[str, ...]:
        """What the optimizer keeps for each weight, in that weight's shape. Torch's names."""
        if self.optimizer == "sgd":
            return ("momentum_buffer",) if self.momentum else ()
        return "exp_avg", "exp_avg_sq"
