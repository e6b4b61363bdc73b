"""The scenario: everything that defines a run. Validated here once, and trusted everywhere else."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_serializer, model_validator

from splitcore.errors import nearest, unknown
from splitcore.faults import Fault
from splitcore.fields import (
    Amount,
    Choice,
    Count,
    Delay,
    Delays,
    Duration,
    Interval,
    Listed,
    NoneByName,
    Positive,
    Rate,
    Section,
    Span,
    Speeds,
    Wait,
    Whole,
    as_number,
    one_of,
)
from splitcore.recipe import Data, Train
from splitcore.schemes import SCHEMES
from splitcore.surroundings import (
    Distance,
    Link,
    Multiple,
    Positions,
    Share,
    Surroundings,
    TraceFile,
)
from splitcore.usercode import file_of

MAX_NODES = 100_000
MAX_PAIRS = 2_000_000

Processor = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]


def _time_scale(value: object) -> object:
    if value != "auto" and not 0 < as_number(value) < 1e6:
        raise ValueError(f"write auto or a number above zero, not {value!r}")
    return value


Name = Annotated[
    Annotated[
        str,
        Field(max_length=200, coerce_numbers_to_str=True),
        WithJsonSchema({"type": ["string", "number"]}),
    ]
    | None,
    NoneByName,
]


class DeviceGroup(Section):
    """One group, or a list of groups. Ids are `device-0`, `device-1` and so on, in order."""

    name: Name = None
    """What tables and pictures call the group."""
    count: Count = 6
    """How many devices. A local run starts at most 1,000 devices and edges. A simulation takes
    100,000 devices, and 2,000,000 pairs of a device and an edge. `alternating` and `matching` take
    5,000 devices."""
    speed: Speeds = Span(1e9, 5e9)
    """A speed, or a range of them."""
    uplink: Link = Span(5e6, 30e6)
    """A rate, a range, a trace or `radio`. See [Links](world.md#links)."""
    downlink: Link = Span(60e6, 60e6)
    """Likewise, or `{times_uplink: [2, 10]}`."""
    delay: Delays = Span(0, 0)
    """One way, on each transfer. It may be a range."""
    positions: Positions = None
    """`[[x, y], ...]` places the group's first devices, in metres. The rest lie anywhere. See
    [Radio](world.md#radio)."""
    batch_size: Annotated[Count | None, NoneByName] = None
    """Instead of `train.batch_size`."""
    processor: Processor = "cpu"
    """`cpu`, `cuda` or `cuda:N`. See [Clocks](clocks.md#on-a-gpu)."""

    @model_validator(mode="after")
    def _uplink_stands_alone(self) -> Self:
        if isinstance(self.uplink, Multiple):
            raise ValueError("times_uplink is for the downlink")
        return self


def _topology(given: object) -> object:
    if isinstance(given, str) and given not in (names := ("mesh", "ring", "range", "none")):
        raise ValueError(unknown("topology", given, names))
    if not isinstance(given, str) and not (
        isinstance(given, list | tuple) and all(map(_is_edge_link, given))
    ):
        raise ValueError(f"write a name, or links such as [[0, 1], [1, 2, 0.9]], not {given!r:.60}")
    return given


def _is_edge_link(link: object) -> bool:
    match link:
        case [int(one), int(other)]:
            return 0 <= min(one, other) < max(one, other)
        case [one, other, int(reliability) | float(reliability)]:
            return _is_edge_link([one, other]) and 0 <= reliability <= 1
    return False


class Edges(Section):
    count: Annotated[Count, Field(le=1000)] = 2
    """How many edge servers."""
    speed: Speeds = Span(100e9, 100e9)
    """A speed, or a range of them."""
    capacity: Annotated[Count | None, NoneByName] = None
    """The most devices that one takes in a round."""
    shared: bool = True
    """Whether an edge's devices divide its speed. They do so evenly, unless the planner allocates
    it. If false, each has all of it."""
    topology: Annotated[str | tuple[tuple[int | float, ...], ...], BeforeValidator(_topology)] = (
        "mesh"
    )
    """`mesh`, `ring`, `range`, `none`, or a list of links. It says which edges exchange models. See
    [Links between edges](world.md#links-between-edges)."""
    range: Annotated[Distance | None, NoneByName] = None
    """How far a link reaches under `topology: range`."""
    reliability: Share = 1.0
    """The chance that one direction of a link holds in a round."""
    link: Rate = 1e9
    """The rate between neighbouring edges."""
    delay: Delay = 0.0
    """One way, between neighbouring edges."""
    switch: Delay = 0.0
    """What a device loses in a round in which it changes edge."""
    positions: Positions = None
    """As for devices."""
    processor: Processor = "cpu"
    """As for devices."""

    @model_validator(mode="after")
    def _links_fit(self) -> Self:
        if (self.topology == "range") != (self.range is not None):
            raise ValueError("topology: range goes with a range, such as 200 m")
        if not isinstance(self.topology, str) and any(
            max(x[:2]) >= self.count for x in self.topology
        ):
            raise ValueError(f"topology: the edges are numbered 0 to {self.count - 1}")
        return self


class Emulation(Section):
    compute: Annotated[str, one_of("kind of compute", ("measured", "modelled"))] = "measured"
    """`measured` or `modelled`. The second takes each computation's time from its FLOPs, which
    makes a virtual run repeat exactly."""
    charge_weights: bool = True
    """If false, weights cross every link in no time."""
    time_scale: Annotated[float | Literal["auto"], BeforeValidator(_time_scale)] = "auto"
    """Wall seconds to an emulated second, on the realtime clock."""
    regret: bool | Literal["auto"] = "auto"
    """Whether each round's [regret](methods.md#merits) is worked out. `auto` is for up to 250
    devices."""


_CODECS = "fp32", "fp16", "bf16", "int8", "int4", "topk"
_Leg = Annotated[Choice | None, Field(examples=list(_CODECS))]


class Codec(Choice):
    """One codec for everything, unless a leg names another, as in `codec: {name: fp16, updates:
    int8}`."""

    activations: _Leg = None
    """For activations, instead of the one that `name` says."""
    gradients: _Leg = None
    """Likewise for their gradients."""
    updates: _Leg = None
    """Likewise for model updates."""

    @property
    def legs(self) -> dict[str, Choice]:
        own = Choice(name=self.name, **self.options)
        return {leg: getattr(self, leg) or own for leg in ("activations", "gradients", "updates")}

    @model_validator(mode="before")
    @classmethod
    def _lossless_unless_named(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        for key in given.keys() - cls.model_fields.keys():
            if nearest(key, cls.model_fields, cutoff=0.8):
                raise ValueError(unknown("key", key, cls.model_fields))
        return {"name": "fp32"} | given

    @model_serializer
    def _to_bare_name(self) -> Any:
        stated = {leg: c.model_dump() for leg, c in self.legs.items() if getattr(self, leg)}
        return (
            {"name": self.name, **self.options, **stated} if self.options or stated else self.name
        )


class Privacy(Section):
    least_head: Count = 1
    """The fewest blocks that a split device keeps before its first cut."""
    least_tail: Count = 1
    """The fewest that it keeps after its second."""
    clip_activations: Annotated[Positive | None, NoneByName] = None
    """The largest L2 norm of one sample's activations, as a device sends them."""
    clip_gradients: Annotated[Positive | None, NoneByName] = None
    """Likewise for the gradient of one sample's own loss."""
    noise: Amount = 0.0
    """Gaussian noise on each clipped value, as a multiple of its clipping norm."""

    @model_validator(mode="after")
    def _noise_has_a_scale(self) -> Self:
        if self.noise and not (self.clip_activations or self.clip_gradients):
            raise ValueError(
                "noise is a multiple of a norm; set clip_activations or clip_gradients"
            )
        return self


def _stated(given: object) -> object:
    """The keys that a section was given, if it was given as an object."""
    if not isinstance(given, Section):
        return given
    return given.model_dump(mode="json", exclude_unset=True)


class Scenario(Section):
    name: Name = None
    """What tables and pictures call the run."""
    seed: Whole = 0
    """Fixes the world, the shards, the batches and the initial weights."""
    rounds: Count = 100
    """How many to train."""
    clock: Annotated[str, one_of("clock", ("realtime", "virtual", "simulated"))] = "virtual"
    """`realtime`, `virtual` or `simulated`. See [Clocks](clocks.md)."""
    scheme: Annotated[str, one_of("scheme", SCHEMES)] = "sd-hfsl"
    """`fl`, `sl`, `psl`, `sfl`, `u-psl`, `u-sfl` or `sd-hfsl`. See
    [Schemes](methods.md#schemes)."""
    model: Choice = Field(
        default=Choice(name="lenet"),
        examples=["lenet", "cnn", "alexnet", "vgg16", "resnet18", "transformer"],
    )
    """A built-in, `FILE.py:FUNCTION` or a profile. `{name: ..., option: ...}` gives it options. See
    [Models](models.md)."""
    data: Data = Data()
    """The dataset, and how it is cut into shards."""
    train: Train = Train()
    """Batches, the optimizer and evaluation."""
    devices: Annotated[tuple[DeviceGroup, ...], Field(min_length=1), Listed] = (DeviceGroup(),)
    """One group of devices, or a list of groups."""
    edges: Edges = Edges()
    """The edge servers, and the links between them."""
    world: Surroundings = Surroundings()
    """Contexts, noise and the radio. See [The world](world.md)."""
    planner: Choice = Choice(name="joint")
    """A built-in or `FILE.py:CLASS`. It chooses each device's edge, cuts and shares. See
    [Planners](methods.md#planners)."""
    estimator: Choice = Choice(name="adaptive")
    """A built-in or `FILE.py:CLASS`. It tells the planner how fast each node will be. See
    [Estimators](methods.md#estimators)."""
    deadline: Annotated[Duration | None, NoneByName] = None
    """A device that is not done by then adds nothing to the round. A round with nobody scheduled
    lasts this long."""
    codec: Codec = Field(default=Codec(name="fp32"), examples=list(_CODECS))
    """A built-in or `FILE.py:CLASS`. It encodes tensors for the links. See
    [Speed-ups](speedups.md)."""
    privacy: Privacy = Privacy()
    """Limits on what a device sends."""
    faults: Annotated[tuple[Fault, ...], Field(max_length=1000), Listed] = ()
    """Nodes that fail, slow down, join or leave. See [Failures](failures.md)."""
    wait_for_nodes: Wait = 60.0
    """With no device or no edge left, a run waits this long by the wall before it fails."""
    checkpoint_every: Interval = 30.0
    """A time by the wall, or a number of rounds. 0 is only when the run stops early. See
    [Checkpoints](failures.md#checkpoints)."""
    emulation: Emulation = Emulation()
    """How time is charged."""

    @model_validator(mode="before")
    @classmethod
    def _radio_sets_unstated_rates(cls, given: Any) -> Any:
        world = _stated(given.get("world")) if isinstance(given, dict) else None
        if not isinstance(world, dict) or world.get("radio") in (None, "none"):
            return given
        groups = given.get("devices") or {}
        unstated = {"uplink": "radio", "downlink": "radio"}
        groups = map(_stated, groups if isinstance(groups, list | tuple) else [groups])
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

    def lr(self, round_number: int) -> float:
        return self.train.lr * self.train.schedule.share(round_number, self.rounds)

    def trace_files(self) -> list[TraceFile]:
        links = (link for group in self.devices for link in (group.uplink, group.downlink))
        return list(dict.fromkeys(link for link in links if isinstance(link, TraceFile)))

    def user_files(self) -> list[tuple[str, str]]:
        """The files of the user's that travel with it, each after the key that names it."""
        names = {
            "model": self.model.name,
            "planner": self.planner.name,
            "estimator": self.estimator.name,
            "data": self.data.name,
            "train.loss": self.train.loss.name,
        } | {f"codec.{leg}": codec.name for leg, codec in self.codec.legs.items()}
        code = [(key, file) for key, name in names.items() if (file := file_of(name))]
        return code + [("trace", link.trace) for link in self.trace_files()]

    def device_groups(self) -> list[DeviceGroup]:
        """Each device's group, in the order of their ids."""
        return [group for group in self.devices for _ in range(group.count)]

    def for_fleet(self, devices: int, edges: int) -> Self:
        """This scenario on the replicas at hand, which take its device groups in turn."""
        groups: list[DeviceGroup] = []
        for group in itertools.cycle(self.devices):
            if devices == 0:
                break
            count = min(group.count, devices) if len(self.devices) > 1 else devices
            groups.append(group.model_copy(update={"count": count}))
            devices -= count
        edge_section = self.edges.model_copy(update={"count": edges})
        return self.model_copy(update={"devices": tuple(groups), "edges": edge_section})
