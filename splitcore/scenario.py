"""The scenario: everything that defines a run. Validated here once, and trusted everywhere else."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from splitcore.errors import unknown
from splitcore.fields import (
    Amount,
    Choice,
    Count,
    Delay,
    Delays,
    Duration,
    Listed,
    NoneByName,
    Positive,
    Rate,
    Section,
    Span,
    Speeds,
    Whole,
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
    if value != "auto" and not (isinstance(value, int | float) and 0 < value < 1e6):
        raise ValueError(f"write auto or a number above zero, not {value!r}")
    return value


Name = Annotated[
    Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)] | None, NoneByName
]


class DeviceGroup(Section):
    name: Name = None
    """What tables and pictures call the group."""
    count: Count = 6
    speed: Speeds = Span(1e9, 5e9)
    uplink: Link = Span(5e6, 30e6)
    downlink: Link = Span(60e6, 60e6)
    delay: Delays = Span(0, 0)
    positions: Positions = None
    batch_size: Annotated[Count | None, NoneByName] = None
    processor: Processor = "cpu"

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
    speed: Speeds = Span(100e9, 100e9)
    capacity: Annotated[Count | None, NoneByName] = None
    shared: bool = True
    topology: Annotated[str | tuple[tuple[int | float, ...], ...], BeforeValidator(_topology)] = (
        "mesh"
    )
    range: Annotated[Distance | None, NoneByName] = None
    reliability: Share = 1.0
    link: Rate = 1e9
    delay: Delay = 0.0
    switch: Delay = 0.0
    """What a device loses in a round in which it changes edge."""
    positions: Positions = None
    processor: Processor = "cpu"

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
    charge_weights: bool = True
    time_scale: Annotated[float | Literal["auto"], BeforeValidator(_time_scale)] = "auto"
    regret: bool | Literal["auto"] = "auto"


class Codec(Choice):
    """One codec for everything, unless a leg names another."""

    activations: Choice | None = None
    gradients: Choice | None = None
    updates: Choice | None = None

    @property
    def legs(self) -> dict[str, Choice]:
        own = Choice(name=self.name, **self.options)
        return {leg: getattr(self, leg) or own for leg in ("activations", "gradients", "updates")}

    @model_validator(mode="before")
    @classmethod
    def _lossless_unless_named(cls, given: object) -> object:
        return {"name": "fp32"} | given if isinstance(given, dict) else given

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


class Scenario(Section):
    name: Name = None
    """What tables and pictures call the run."""
    seed: Whole = 0
    rounds: Count = 100
    clock: Annotated[str, one_of("clock", ("realtime", "virtual", "simulated"))] = "virtual"
    scheme: Annotated[str, one_of("scheme", SCHEMES)] = "sd-hfsl"
    model: Choice = Choice(name="lenet")
    data: Data = Data()
    train: Train = Train()
    devices: Annotated[tuple[DeviceGroup, ...], Listed, Field(min_length=1)] = (DeviceGroup(),)
    edges: Edges = Edges()
    world: Surroundings = Surroundings()
    planner: Choice = Field(
        default_factory=lambda given: Choice(
            name="alternating" if given.get("scheme") == "sd-hfsl" else "lscra"
        )
    )
    estimator: Choice = Choice(name="hypercube")
    deadline: Annotated[Duration | None, NoneByName] = None
    codec: Codec = Codec(name="fp32")
    privacy: Privacy = Privacy()
    emulation: Emulation = Emulation()

    @model_validator(mode="before")
    @classmethod
    def _radio_sets_unstated_rates(cls, given: Any) -> Any:
        world = given.get("world") if isinstance(given, dict) else None
        if not isinstance(world, dict) or world.get("radio") in (None, "none"):
            return given
        groups = given.get("devices") or {}
        unstated = {"uplink": "radio", "downlink": "radio"}
        groups = groups if isinstance(groups, list) else [groups]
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
