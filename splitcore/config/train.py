"""The `train` section of a scenario."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from splitcore.config.fields import (
    Amount,
    Count,
    Fraction,
    Named,
    NoneByName,
    PluginSpec,
    Positive,
    Section,
    Whole,
    one_of,
)


class LRScheduleConfig(Named):
    """The learning rate is set once per round. `schedule: cosine` is short for `schedule: {name:
    cosine}`."""

    name: Annotated[str, one_of("schedule", ("constant", "step", "linear", "cosine"))] = "constant"
    """`constant`, `step`, `linear` or `cosine`. The last two fall to zero over the run."""
    warmup: Whole = 0
    """The number of rounds over which the learning rate first rises."""
    every: Count = 30
    """The number of rounds between decays, under `step`."""
    factor: Annotated[Amount, Field(le=1)] = 0.1
    """The factor of each decay, under `step`."""

    def lr_factor(self, round_number: int, rounds: int) -> float:
        """The factor on `train.lr` in this round, counted from 1, of a run of `rounds`."""
        if round_number <= self.warmup:
            return max(round_number, 0) / (self.warmup + 1)
        done, total = round_number - 1 - self.warmup, rounds - self.warmup
        return {
            "constant": 1.0,
            "step": self.factor ** (done // self.every),
            "linear": 1 - done / total,
            "cosine": (1 + math.cos(math.pi * done / total)) / 2,
        }[self.name]


class TrainConfig(Section):
    """Batches, the loss, the optimizer and evaluation."""

    batch_size: Count = 32
    """The number of samples in a device's batch. Each batch is drawn independently, without
    replacement. A batch size larger than the shard gives the whole shard."""
    local_steps: Annotated[Count, Field(le=10_000)] = 1
    """The number of batches per device and round."""
    micro_batches: Annotated[Count, Field(le=64)] = 1
    """The number of pieces of a split device's batch, whose steps overlap. See
    [Speed-ups](speedups.md)."""
    eval_every: Whole = 10
    """The number of rounds between evaluations, or 0 for none. The last round is evaluated too."""
    eval_samples: Annotated[Count | None, NoneByName] = None
    """The number of test samples to evaluate on. They are spread evenly over the classes."""
    loss: PluginSpec = PluginSpec(name="cross-entropy")
    """`cross-entropy` or [your own](models.md#your-own-loss). The first takes `label_smoothing` and
    class `weight`s."""
    optimizer: Annotated[str, one_of("optimizer", ("sgd", "adam", "adamw"))] = "sgd"
    """`sgd`, `adam` or `adamw`, each as in `torch.optim`."""
    lr: Amount = Field(default_factory=lambda t: 0.1 if t.get("optimizer") == "sgd" else 0.001)
    """The learning rate. For `adam` and `adamw` the default is 0.001."""
    schedule: LRScheduleConfig = LRScheduleConfig()
    """`constant`, `step`, `linear` or `cosine`."""
    momentum: Fraction = 0.0
    """The momentum of `sgd`."""
    weight_decay: Amount = Field(default_factory=lambda t: 0.01 * (t.get("optimizer") == "adamw"))
    """As in `torch.optim`. For `adamw` the default is 0.01."""
    betas: tuple[Fraction, Fraction] = 0.9, 0.999
    """The moment decay rates of `adam` and `adamw`."""
    eps: Positive = 1e-8
    """The epsilon of `adam` and `adamw`."""
    server_momentum: Fraction = 0.0
    """The momentum that each edge applies to the round's averaged update. It is only for schemes
    that average."""

    @model_validator(mode="after")
    def _momentum_is_for_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"momentum is for sgd; {self.optimizer} has betas")
        return self

    @property
    def state_slots(self) -> tuple[str, ...]:
        """The names, as in `torch.optim`, of the optimizer's state tensors for each weight."""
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
        """How many weight-sized temporaries the optimizer step holds at once, besides its state."""
        return 2 * (self.optimizer != "sgd") + bool(self.weight_decay and self.optimizer != "adamw")
