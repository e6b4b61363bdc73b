"""The scenario: everything that defines a run. It is validated only here."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from splitcore.config.codec import CODEC_NAMES, CodecConfig
from splitcore.config.data import DataConfig
from splitcore.config.faults import Fault
from splitcore.config.fields import (
    Count,
    Duration,
    Interval,
    Listed,
    NoneByName,
    PluginSpec,
    Section,
    Wait,
    Whole,
    as_number,
    one_of,
)
from splitcore.config.nodes import DeviceGroup, EdgeConfig, Name
from splitcore.config.privacy import Privacy
from splitcore.config.train import TrainConfig
from splitcore.config.world import TraceFile, WorldConfig
from splitcore.schedule.schemes import SCHEMES
from splitcore.usercode import file_of

MAX_NODES = 100_000
MAX_PAIRS = 2_000_000


def _time_scale(value: object) -> object:
    if value != "auto" and not 0 < as_number(value) < 1e6:
        raise ValueError(f"write auto or a number above zero, not {value!r}")
    return value


class Emulation(Section):
    """How compute and transfers are charged to the emulated clock."""

    compute: Annotated[str, one_of("kind of compute", ("measured", "modelled"))] = "measured"
    """`measured` or `modelled`. `modelled` is the papers' formula, time = FLOPs / speed, and makes
    a virtual run repeat exactly. See [Time](costs.md#time)."""
    charge_weights: bool = True
    """If false, transfers of weights take no emulated time."""
    time_scale: Annotated[float | Literal["auto"], BeforeValidator(_time_scale)] = "auto"
    """Wall-clock seconds per emulated second, on the realtime clock."""
    regret: bool | Literal["auto"] = "auto"
    """Whether each round's [regret](methods.md#merits) is computed. `auto` computes it for up to
    250 devices."""


def _set_keys(given: object) -> object:
    """A Section as a dict of the keys that were set on it. Anything else is unchanged."""
    if not isinstance(given, Section):
        return given
    return given.model_dump(mode="json", exclude_unset=True)


class Scenario(Section):
    """Everything that defines a run."""

    name: Name = None
    """The run's name in tables and figures."""
    seed: Whole = 0
    """Fixes the world, the shards, the batches and the initial weights."""
    rounds: Count = 100
    """The number of rounds to train."""
    clock: Annotated[str, one_of("clock", ("realtime", "virtual", "simulated"))] = "virtual"
    """`realtime`, `virtual` or `simulated`. See [Clocks](clocks.md)."""
    scheme: Annotated[str, one_of("scheme", SCHEMES)] = "sd-hfsl"
    """`fl`, `sl`, `psl`, `sfl`, `u-psl`, `u-sfl` or `sd-hfsl`. See
    [Schemes](methods.md#schemes)."""
    model: PluginSpec = Field(
        default=PluginSpec(name="lenet"),
        examples=["lenet", "cnn", "alexnet", "vgg16", "resnet18", "transformer"],
    )
    """A built-in, `FILE.py:FUNCTION` or a profile. `{name: ..., option: ...}` gives it options. See
    [Models](models.md)."""
    data: DataConfig = DataConfig()
    """The dataset, and how it is cut into shards."""
    train: TrainConfig = TrainConfig()
    """Batches, the optimizer and evaluation."""
    devices: Annotated[tuple[DeviceGroup, ...], Field(min_length=1), Listed] = (DeviceGroup(),)
    """One group of devices, or a list of groups."""
    edges: EdgeConfig = EdgeConfig()
    """The edge servers, and the links between them."""
    world: WorldConfig = WorldConfig()
    """Contexts, noise and the radio. See [The world](world.md)."""
    planner: PluginSpec = PluginSpec(name="joint")
    """A built-in or `FILE.py:CLASS`. It chooses each device's edge, cuts and shares. See
    [Planners](methods.md#planners)."""
    estimator: PluginSpec = PluginSpec(name="adaptive")
    """A built-in or `FILE.py:CLASS`. It tells the planner how fast each node will be. See
    [Estimators](methods.md#estimators)."""
    deadline: Annotated[Duration | None, NoneByName] = None
    """The time limit of a round. A device that misses it contributes nothing to that round. A round
    with no device scheduled lasts this long."""
    codec: CodecConfig = Field(default=CodecConfig(name="fp32"), examples=list(CODEC_NAMES))
    """A built-in or `FILE.py:CLASS`. It encodes tensors for the links. See
    [Speed-ups](speedups.md)."""
    privacy: Privacy = Privacy()
    """Limits on what a device sends."""
    faults: Annotated[tuple[Fault, ...], Field(max_length=1000), Listed] = ()
    """Nodes that fail, slow down, join or leave. See [Failures](failures.md)."""
    wait_for_nodes: Wait = 60.0
    """The wall-clock time that a run waits, with no device or no edge left, before it fails."""
    checkpoint_every: Interval = 30.0
    """A wall-clock time, or a number of rounds. With 0, a checkpoint is saved only when the run
    stops early. See [Checkpoints](failures.md#checkpoints)."""
    emulation: Emulation = Emulation()
    """How time is charged."""

    @model_validator(mode="before")
    @classmethod
    def _radio_sets_unstated_rates(cls, given: Any) -> Any:
        world = _set_keys(given.get("world")) if isinstance(given, dict) else None
        if not isinstance(world, dict) or world.get("radio") in (None, "none"):
            return given
        groups = given.get("devices") or {}
        unstated = {"uplink": "radio", "downlink": "radio"}
        groups = map(_set_keys, groups if isinstance(groups, list | tuple) else [groups])
        return given | {"devices": [unstated | g if isinstance(g, dict) else g for g in groups]}

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.device_count > MAX_NODES:
            raise ValueError(f"devices: at most {MAX_NODES:,}, not {self.device_count:,}")
        if self.device_count * self.edges.count > MAX_PAIRS:
            raise ValueError(f"devices times edges is at most {MAX_PAIRS:,}")
        if self.model_is_profile and self.clock != "simulated":
            raise ValueError("model: a profile has no weights to train; set clock: simulated")
        if not self.world.radio and any("radio" in (g.uplink, g.downlink) for g in self.devices):
            raise ValueError("devices: a rate by radio needs world.radio")
        if self.data.name == "ham10000" and not self.data.path and self.clock != "simulated":
            raise ValueError("data: ham10000 is not downloaded; set data.path to its folder")
        for fault in self.faults:
            count = (self.device_count, self.edges.count)[fault.role]
            joins = any((each.kind, each.role) == ("join", fault.role) for each in self.faults)
            if (fault.number or 0) >= count and not joins:
                raise ValueError(
                    f"faults: there is no {fault.node}; they count from 0 to {count - 1}"
                )
        if self.train.server_momentum and not SCHEMES[self.scheme].averages:
            raise ValueError(f"train.server_momentum: {self.scheme} averages no models")
        return self

    @property
    def model_is_profile(self) -> bool:
        return self.model.name.lower().endswith(".json")

    @property
    def device_count(self) -> int:
        return sum(group.count for group in self.devices)

    @property
    def computers(self) -> list[DeviceGroup | EdgeConfig]:
        """The sections that have a `speed` or `hardware`."""
        return [*self.devices, self.edges]

    def lr(self, round_number: int) -> float:
        return self.train.lr * self.train.schedule.lr_factor(round_number, self.rounds)

    def trace_files(self) -> list[TraceFile]:
        links = (link for group in self.devices for link in (group.uplink, group.downlink))
        return list(dict.fromkeys(link for link in links if isinstance(link, TraceFile)))

    def user_files(self) -> list[tuple[str, str]]:
        """The user's files that are sent with the scenario, as (key, file) pairs."""
        names = {
            "model": self.model.name,
            "planner": self.planner.name,
            "estimator": self.estimator.name,
            "data": self.data.name,
            "train.loss": self.train.loss.name,
        } | {
            f"codec.{tensor_kind}": codec.name
            for tensor_kind, codec in self.codec.by_tensor_kind.items()
        }
        code = [(key, file) for key, name in names.items() if (file := file_of(name))]
        return code + [("trace", link.trace) for link in self.trace_files()]

    def device_groups(self) -> list[DeviceGroup]:
        """Each device's group, in the order of their ids."""
        return [group for group in self.devices for _ in range(group.count)]

    def with_node_counts(self, devices: int, edges: int) -> Self:
        """This scenario with these numbers of nodes. Devices cycle through the device groups."""
        groups: list[DeviceGroup] = []
        for group in itertools.cycle(self.devices):
            if devices == 0:
                break
            count = min(group.count, devices) if len(self.devices) > 1 else devices
            groups.append(group.model_copy(update={"count": count}))
            devices -= count
        edge_section = self.edges.model_copy(update={"count": edges})
        return self.model_copy(update={"devices": tuple(groups), "edges": edge_section})
