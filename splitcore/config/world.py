"""The sections of a scenario that describe its world: links, radio and contexts."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from splitcore.config.fields import (
    Amount,
    Count,
    Fraction,
    Fractions,
    Listed,
    NoneByName,
    Range,
    Section,
    also,
    as_number,
    one_of,
    quantity,
    range_of,
    range_schema,
    read_range,
    show_range,
)
from splitcore.config.units import DISTANCE, DURATION, FREQUENCY, GAIN, NOISE, POWER, RATE, SIZE

Share = Annotated[Amount, Field(le=1)]
Distance = Annotated[float, *quantity(DISTANCE)]
Gain = Annotated[float, *quantity(GAIN), Field(ge=-300, le=300)]
TransmitPower = Annotated[float, *quantity(POWER), Field(ge=-300, le=300)]
Positions = Annotated[tuple[tuple[float, float], ...] | None, NoneByName]
"""Metres from a corner of the area."""
TIME_UNITS = {name: float(seconds) for name, seconds in DURATION.units.items()} | {"ns": 1e-9}


def _factor(value: object) -> float:
    if not 0 < as_number(value) < 1e9:
        raise ValueError(f"write a number above zero, not {value!r}")
    return as_number(value)


class TraceFile(Section):
    """A recorded rate, as in `uplink: {trace: FILE}`. See [Traces](world.md#traces)."""

    trace: str
    """A Mahimahi file or, with a `unit`, a table."""
    unit: Annotated[str | None, NoneByName] = None
    """Of a table's rates, such as `Mbit/s`, or of the amounts that its rows count, such as `B`."""
    time: Count | str = 1
    """The column of times, by name or by number from 1."""
    rate: Count | str = 2
    """The column of rates, likewise."""
    interval: Annotated[Count | str | None, NoneByName] = None
    """The column that says how long each row lasted, if there is one."""
    time_unit: Annotated[Annotated[str, one_of("unit of time", TIME_UNITS)] | None, NoneByName] = (
        None
    )
    """Of times that are numbers. By default the header or a Unix time gives it, or it is `s`."""
    decimal: Annotated[Annotated[str, one_of("mark", ("point", "comma"))] | None, NoneByName] = None
    """`point` or `comma`, for a table whose numbers leave the decimal mark open."""
    time_format: Annotated[str | None, NoneByName] = None
    """For dates, as `strptime` takes it."""
    stagger: bool = False
    """Each device starts at its own point in the trace, instead of at its beginning."""

    @model_validator(mode="after")
    def _has_a_unit(self) -> Self:
        is_table = self.unit or (self.time, self.rate, self.interval) != (1, 2, None)
        if is_table and self.unit not in RATE.units | SIZE.units:
            raise ValueError("a table needs the unit of its rates, as in unit: Mbit/s or kB/s")
        return self


class UplinkMultiple(Section):
    """A downlink that follows the uplink."""

    times_uplink: Annotated[
        Range, *range_of(_factor, float, {"type": "number", "exclusiveMinimum": 0})
    ]
    """A factor, or a range of them."""


LinkSetting = Range | TraceFile | UplinkMultiple | Literal["radio"]


def _read_link(given: Any) -> LinkSetting:
    if given == "radio":
        return "radio"
    if isinstance(given, TraceFile | UplinkMultiple):
        return given
    if isinstance(given, dict):
        return (UplinkMultiple if "times_uplink" in given else TraceFile).model_validate(given)
    return read_range(RATE.read, given)


def _show_link(link: LinkSetting) -> Any:
    if isinstance(link, Range):
        return show_range(RATE.show, link)
    return link if isinstance(link, str) else link.model_dump(mode="json")


_WrittenLink = (
    Annotated[Range, WithJsonSchema(range_schema(RATE.schema))]
    | TraceFile
    | UplinkMultiple
    | Literal["radio"]
)
LinkConfig = Annotated[
    LinkSetting,
    PlainValidator(_read_link, json_schema_input_type=_WrittenLink),
    PlainSerializer(_show_link),
]


class Radio(Section):
    """See [Radio](world.md#radio)."""

    area: Annotated[Distance, Field(gt=0)] = 500.0
    """The side of the square in which the nodes lie."""
    loss_at_1km: Gain = 128.1
    """Path loss at 1 km."""
    loss_per_decade: Gain = 37.6
    """Path loss for each tenfold distance."""
    min_distance: Annotated[Distance, Field(gt=0)] = 10.0
    """Nearer nodes count as this far."""
    shadowing: Annotated[Gain, Field(ge=0, le=50)] = 0.0
    """The deviation of a log-normal loss that each link keeps."""
    fading: Annotated[str, one_of("fading", ("none", "rayleigh"))] = "none"
    """`rayleigh` is drawn for each link in each round."""
    device_power: TransmitPower = 23.0
    """On each uplink."""
    edge_power: TransmitPower = 30.0
    """On each downlink."""
    noise: Annotated[float, *quantity(NOISE), Field(ge=-300, le=300)] = -174.0
    """The noise's density."""
    bandwidth: Annotated[float, *quantity(FREQUENCY)] = 20e6
    """Of all devices together."""
    intra_interference: Share = 0.0
    """The fraction of each other signal in the cluster that a link hears."""
    inter_interference: Share = 0.0
    """Likewise, of other clusters' devices on the way up and of other edges on the way down."""
    mobility: Distance = 0.0
    """How far each device goes in a round: straight on, bouncing off the sides."""


class Context(Section):
    """One context, or a list of them. Each load may be a range. See
    [Contexts](world.md#contexts)."""

    device_load: Fractions = Range(0, 0)
    """The fraction of a device's speed that is taken away."""
    edge_load: Fractions = Range(0, 0)
    """Likewise of an edge's."""
    link_load: Fractions = Range(0, 0)
    """Likewise of a link's rate."""
    headroom: Share = 1.0
    """How much is left of what a node's speed has above the low end of its range."""
    extra_loss: Annotated[Gain, Field(ge=0)] = 0.0
    """On every radio link."""


class Slowdowns(Section):
    """Each node's time is cut into spells, and some are slow. Only the `oracle` estimator is
    told."""

    chance: Share = 0.0
    """That a spell is slow."""
    factor: Annotated[Amount, Field(ge=1)] = 3.0
    """How many times slower it then is."""
    rounds: Count = 100
    """In a spell."""


class WorldConfig(Section):
    radio: Annotated[
        Radio | None, NoneByName, also(lambda v: {} if v is True else v, lambda _: {"const": True})
    ] = None
    """Rates from distance and fading. `{}` is a radio with every default."""
    shared_medium: bool = False
    """Whether a plan may share out airtime. See [Links](world.md#links)."""
    duplex: Annotated[str, one_of("kind of duplex", ("half", "full"))] = "half"
    """`full` lets a device send and receive at once. It matters only with micro-batches."""
    contexts: Annotated[tuple[Context, ...], Field(min_length=1), Listed] = (Context(),)
    """The loads that the world goes through. By default there is one context, with no load."""
    context_rounds: Count = 25
    """How long each context lasts."""
    transitions: Annotated[tuple[tuple[Share, ...], ...] | None, NoneByName] = None
    """A row of chances for each context. They make the contexts a Markov chain from the first.
    Otherwise they follow each other in a loop."""
    reshuffle: Share = 0.0
    """How far nodes change places between contexts, from 0 to 1. That much of a node's place in its
    range of speeds is drawn anew for each context."""
    speed_noise: Fraction = 0.0
    """Each round, a speed varies by up to this fraction. It does so uniformly, either way."""
    link_noise: Fraction = 0.0
    """Each round, a rate dips by up to this fraction. It does so uniformly."""
    slowdowns: Slowdowns = Slowdowns()
    """Spells in which a node is slower."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        count = len(self.contexts)
        if self.transitions is not None and not (
            len(self.transitions) == count
            and all(
                len(row) == count and math.isclose(sum(row), 1, abs_tol=1e-6)
                for row in self.transitions
            )
        ):
            raise ValueError(f"transitions needs {count} rows of {count} chances that add up to 1")
        if self.radio is None and any(context.extra_loss for context in self.contexts):
            raise ValueError("a context's extra_loss needs a radio; without one, use link_load")
        return self
