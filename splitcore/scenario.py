"""The scenario: everything that defines a run. Validated here once, and trusted everywhere else."""

import itertools
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    model_serializer,
    model_validator,
)

from splitcore.errors import unknown
from splitcore.schemes import SCHEMES
from splitcore.units import DURATION, RATE, SPEED

MAX_NODES = 100_000


class Span(NamedTuple):
    """A range that each node draws its own value from. A single value has both ends equal."""

    low: float
    high: float


def _span(read: Callable[[Any], float], show: Callable[[float], Any]) -> tuple[Any, Any]:
    def validate(value: object) -> Span:
        ends = value if isinstance(value, list | tuple) else [value, value]
        if len(ends) != 2:
            raise ValueError(f"a range is a pair, [low, high], not {value!r}")
        if (span := Span(read(ends[0]), read(ends[1]))).low > span.high:
            raise ValueError(f"a range starts with its low end, unlike {value!r}")
        return span

    def serialize(span: Span) -> Any:
        return show(span.low) if span.low == span.high else [show(end) for end in span]

    return PlainValidator(validate), PlainSerializer(serialize)


def _fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise ValueError(f"write a fraction from 0 up to but not including 1, not {value!r}")
    return float(value)


def _one_of(what: str, names: Collection[str]) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in names:
            raise ValueError(unknown(what, name, names))
        return name

    return AfterValidator(validate)


def _time_scale(value: object) -> object:
    if value != "auto" and not (isinstance(value, int | float) and 0 < value < 1e6):
        raise ValueError(f"write auto or a number above zero, not {value!r}")
    return value


def _no_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"write a number, not {str(value).lower()}")
    return value


NoneByName = BeforeValidator(lambda value: None if value in ("none", "None") else value)
Listed = BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
Whole = Annotated[int, BeforeValidator(_no_booleans), Field(ge=0, lt=2**32)]
Count = Annotated[int, BeforeValidator(_no_booleans), Field(ge=1, lt=2**32)]
Fraction = Annotated[float, PlainValidator(_fraction)]
Rate = Annotated[float, PlainValidator(RATE.read), PlainSerializer(RATE.show)]
Duration = Annotated[float, PlainValidator(DURATION.read), PlainSerializer(DURATION.show)]
Rates = Annotated[Span, *_span(RATE.read, RATE.show)]
Speeds = Annotated[Span, *_span(SPEED.read, SPEED.show)]
Fractions = Annotated[Span, *_span(_fraction, float)]


class Section(BaseModel):
    """A mapping in which every key has a default and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: object) -> object:
        if given is None:
            return {}
        if not isinstance(given, dict | cls):
            raise ValueError(f"expected keys such as {next(iter(cls.model_fields))}, not {given!r}")
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return given


class Choice(BaseModel):
    """A built-in's name or FILE.py:NAME, written bare or as {name: ..., option: ...}."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str

    @property
    def options(self) -> dict[str, JsonValue]:
        return dict(self.__pydantic_extra__)

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: object) -> object:
        return given if isinstance(given, dict | cls) else {"name": given}

    @model_serializer
    def _to_bare_name(self) -> Any:
        return {"name": self.name, **self.options} if self.options else self.name


class Data(Section):
    name: Annotated[str, _one_of("dataset", ("digits", "npz"))] = "digits"
    path: str | None = None
    partition: Annotated[str, _one_of("partition", ("iid", "labels"))] = "iid"
    labels_per_device: Count = 2
    shards: Annotated[Count | None, NoneByName] = None
    samples_per_device: Annotated[Count | None, NoneByName] = None

    @model_validator(mode="after")
    def _path_fits_name(self) -> Self:
        if self.name == "npz" and self.path is None:
            raise ValueError("npz needs a path, as in {name: npz, path: x.npz}")
        if self.name == "digits" and self.path is not None:
            raise ValueError("digits is bundled and takes no path; for a file, set name: npz")
        return self


class Train(Section):
    batch_size: Count = 32
    lr: Annotated[float, BeforeValidator(_no_booleans), Field(ge=0)] = 0.1
    local_steps: Annotated[Count, Field(le=10_000)] = 1
    eval_every: Whole = 10


class DeviceGroup(Section):
    count: Count = 6
    speed: Speeds = Span(1e9, 5e9)
    uplink: Rates = Span(5e6, 30e6)
    downlink: Rates = Span(60e6, 60e6)
    batch_size: Annotated[Count | None, NoneByName] = None


class Edges(Section):
    count: Annotated[Count, Field(le=1000)] = 2
    speed: Speeds = Span(100e9, 100e9)
    capacity: Annotated[Count | None, NoneByName] = None
    shared: bool = True
    topology: Annotated[str, _one_of("topology", ("mesh", "ring", "none"))] = "mesh"
    link: Rate = 1e9


class Context(Section):
    """The share of each node's speed, and of each link's rate, that is taken away."""

    device_load: Fractions = Span(0, 0)
    edge_load: Fractions = Span(0, 0)
    link_load: Fractions = Span(0, 0)


class Surroundings(Section):
    contexts: Annotated[tuple[Context, ...], Listed, Field(min_length=1)] = (Context(),)
    context_rounds: Count = 25
    speed_noise: Fraction = 0.0
    link_noise: Fraction = 0.0


class Emulation(Section):
    compute: Annotated[str, _one_of("kind of compute", ("measured", "modelled"))] = "measured"
    charge_weights: bool = True
    time_scale: Annotated[float | Literal["auto"], BeforeValidator(_time_scale)] = "auto"


class Scenario(Section):
    seed: Whole = 0
    rounds: Count = 100
    clock: Annotated[str, _one_of("clock", ("realtime", "virtual", "simulated"))] = "virtual"
    scheme: Annotated[str, _one_of("scheme", SCHEMES)] = "sd-hfsl"
    model: Choice = Choice(name="lenet")
    data: Data = Data()
    train: Train = Train()
    devices: Annotated[tuple[DeviceGroup, ...], Listed, Field(min_length=1)] = (DeviceGroup(),)
    edges: Edges = Edges()
    world: Surroundings = Surroundings()
    planner: Choice = Field(
        default_factory=lambda given: Choice(
            name="lscra" if given.get("scheme") == "u-psl" else "alternating"
        )
    )
    estimator: Choice = Choice(name="hypercube")
    deadline: Annotated[Duration | None, NoneByName] = None
    codec: Annotated[str, _one_of("codec", ("fp32",))] = "fp32"
    emulation: Emulation = Emulation()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.device_count > MAX_NODES:
            raise ValueError(f"devices: at most {MAX_NODES:,}, not {self.device_count:,}")
        if self.model_is_profile and self.clock != "simulated":
            raise ValueError("model: a profile has no weights to train; set clock: simulated")
        return self

    @property
    def model_is_profile(self) -> bool:
        return self.model.name.lower().endswith(".json")

    @property
    def device_count(self) -> int:
        return sum(group.count for group in self.devices)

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
