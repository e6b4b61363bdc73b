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
    """`data: mnist` is short for `data: {name: mnist}`."""

    name: Annotated[str, AfterValidator(_dataset)] = Field(
        default="digits", examples=list(DATASETS)
    )
    """A built-in or `FILE.py:FUNCTION`. See [Data](data.md)."""
    path: Annotated[str | None, NoneByName] = None
    """Where the data is."""
    image_size: Annotated[Annotated[Count, Field(le=4096)] | None, NoneByName] = None
    """The side that `images` and `ham10000` are resized to."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """For a function of your own."""
    partition: Annotated[str, one_of("partition", ("iid", "labels", "dirichlet"))] = "iid"
    """`iid`, `labels` or `dirichlet`. See [Shards](data.md#shards)."""
    labels_per_device: Count = 2
    """The classes in a shard, under `labels`."""
    alpha: Annotated[Positive, Field(ge=1e-6, le=1e9)] = 0.5
    """For `dirichlet`: the lower, the fewer classes in a shard."""
    shards: Annotated[Count | None, NoneByName] = None
    """How many parts the training set is cut into. By default there is one for each device. With
    fewer, devices share them."""
    samples_per_device: Annotated[Count | None, NoneByName] = None
    """Every shard's size."""
    shard_sizes: Annotated[tuple[Count, ...] | None, NoneByName] = None
    """Each shard's size, as in `[10, 30, 60]`."""
    imbalance: Annotated[Amount, Field(le=10)] = 0.0
    """Shards' sizes are drawn log-normally, with this sigma."""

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
    """It sets the learning rate once a round. `schedule: cosine` is short for `schedule: {name:
    cosine}`."""

    name: Annotated[str, one_of("schedule", ("constant", "step", "linear", "cosine"))] = "constant"
    """`constant`, `step`, `linear` or `cosine`. The last two fall to zero over the run."""
    warmup: Whole = 0
    """Rounds over which the rate first rises."""
    every: Count = 30
    """Rounds between the falls of `step`."""
    factor: Annotated[Amount, Field(le=1)] = 0.1
    """What `step` multiplies the rate by."""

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
    """Samples in a device's batch. Each is drawn afresh, with no sample twice. One larger than the
    shard is the whole shard."""
    local_steps: Annotated[Count, Field(le=10_000)] = 1
    """Batches for each device in a round."""
    micro_batches: Annotated[Count, Field(le=64)] = 1
    """Pieces of a split device's batch, whose steps overlap. See [Speed-ups](speedups.md)."""
    eval_every: Whole = 10
    """Rounds between tests, or 0 for none. The last round is tested too."""
    eval_samples: Annotated[Count | None, NoneByName] = None
    """Tests on only this many samples. They are spread evenly over the test set's classes."""
    loss: Choice = Choice(name="cross-entropy")
    """`cross-entropy` or [your own](models.md#your-own-loss). The first takes `label_smoothing` and
    class `weight`s."""
    optimizer: Annotated[str, one_of("optimizer", ("sgd", "adam", "adamw"))] = "sgd"
    """`sgd`, `adam` or `adamw`, each as in `torch.optim`."""
    lr: Amount = Field(default_factory=lambda t: 0.1 if t.get("optimizer") == "sgd" else 0.001)
    """The learning rate. For `adam` and `adamw` the default is 0.001."""
    schedule: Schedule = Schedule()
    """`constant`, `step`, `linear` or `cosine`."""
    momentum: Fraction = 0.0
    """For `sgd`."""
    weight_decay: Amount = Field(default_factory=lambda t: 0.01 * (t.get("optimizer") == "adamw"))
    """As in `torch.optim`. For `adamw` the default is 0.01."""
    betas: tuple[Fraction, Fraction] = 0.9, 0.999
    """For `adam` and `adamw`."""
    eps: Positive = 1e-8
    """For `adam` and `adamw`."""
    server_momentum: Fraction = 0.0
    """Each edge's momentum on the round's averaged change. It is for schemes that average."""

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

    @property
    def update_operation(self) -> str:
        """The key of this optimizer's step in a profile's timing."""
        options = (key for key in ("momentum", "weight_decay") if getattr(self, key))
        return " ".join(["update", self.optimizer, *options])

    @property
    def update_passes(self) -> int:
        """How often `torch.optim`'s step reads or writes a tensor of each weight's size."""
        return (3, 8, 18)[len(self.state_slots)] + 3 * bool(self.weight_decay)

    @property
    def update_temporaries(self) -> int:
        """How many tensors of a weight's size that step holds at once, besides its state."""
        return 2 * (self.optimizer != "sgd") + bool(self.weight_decay and self.optimizer != "adamw")
