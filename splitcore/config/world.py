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
    also_accepts,
    as_number,
    one_of,
    quantity,
    range_of,
    range_schema,
    read_range,
    show_range,
)
from splitcore.config.units import DISTANCE, DURATION, FREQUENCY, GAIN, NOISE, POWER, RATE, SIZE

UnitInterval = Annotated[Amount, Field(le=1)]
Distance = Annotated[float, *quantity(DISTANCE)]
Gain = Annotated[float, *quantity(GAIN), Field(ge=-300, le=300)]
TransmitPower = Annotated[float, *quantity(POWER), Field(ge=-300, le=300)]
Positions = Annotated[tuple[tuple[float, float], ...] | None, NoneByName]
"""(x, y) pairs, in metres from a corner of the area."""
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
    """The unit of a table's rates, such as `Mbit/s`, or of the amounts in its rows, such as `B`."""
    time: Count | str = 1
    """The column of times, by name or by number from 1."""
    rate: Count | str = 2
    """The column of rates, by name or by number from 1."""
    interval: Annotated[Count | str | None, NoneByName] = None
    """The column of each row's duration, if there is one."""
    time_unit: Annotated[Annotated[str, one_of("unit of time", TIME_UNITS)] | None, NoneByName] = (
        None
    )
    """The unit of numeric times. By default it is inferred from the header or from Unix times, or
    else is `s`."""
    decimal: Annotated[Annotated[str, one_of("mark", ("point", "comma"))] | None, NoneByName] = None
    """`point` or `comma`, for a table whose decimal mark is ambiguous."""
    time_format: Annotated[str | None, NoneByName] = None
    """The format of dates, as for `strptime`."""
    stagger: bool = False
    """Each device starts at its own point in the trace, instead of at its beginning."""

    @model_validator(mode="after")
    def _has_a_unit(self) -> Self:
        is_table = self.unit or (self.time, self.rate, self.interval) != (1, 2, None)
        if is_table and self.unit not in RATE.units | SIZE.units:
            raise ValueError("a table needs the unit of its rates, as in unit: Mbit/s or kB/s")
        return self


class UplinkMultiple(Section):
    """A downlink rate that is a multiple of the uplink rate."""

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
    """The wireless channel model. See [Radio](world.md#radio)."""

    area: Annotated[Distance, Field(gt=0)] = 500.0
    """The side of the square in which the nodes lie."""
    loss_at_1km: Gain = 128.1
    """Path loss at 1 km."""
    loss_per_decade: Gain = 37.6
    """The added path loss for each tenfold increase in distance."""
    min_distance: Annotated[Distance, Field(gt=0)] = 10.0
    """A shorter distance is treated as this one."""
    shadowing: Annotated[Gain, Field(ge=0, le=50)] = 0.0
    """The standard deviation of a log-normal loss, drawn once for each link."""
    fading: Annotated[str, one_of("fading", ("none", "rayleigh"))] = "none"
    """`none` or `rayleigh`. Rayleigh fading is drawn for each link in each round."""
    device_power: TransmitPower = 23.0
    """The transmit power on each uplink."""
    edge_power: TransmitPower = 30.0
    """The transmit power on each downlink."""
    noise: Annotated[float, *quantity(NOISE), Field(ge=-300, le=300)] = -174.0
    """The noise power spectral density."""
    bandwidth: Annotated[float, *quantity(FREQUENCY)] = 20e6
    """The total bandwidth of all devices together."""
    intra_interference: UnitInterval = 0.0
    """The fraction of each other signal in the same cluster that interferes with a link."""
    inter_interference: UnitInterval = 0.0
    """The same fraction for other clusters' devices on the uplink, and for other edges on the
    downlink."""
    mobility: Distance = 0.0
    """The distance that each device moves per round, in a straight line that reflects off the
    area's sides."""


class Context(Section):
    """One context, or a list of them. Each load may be a range. See
    [Contexts](world.md#contexts)."""

    device_load: Fractions = Range(0, 0)
    """The fraction of a device's speed that is lost to background load."""
    edge_load: Fractions = Range(0, 0)
    """The fraction of an edge's speed that is lost to background load."""
    link_load: Fractions = Range(0, 0)
    """The fraction of a link's rate that is lost to background load."""
    headroom: UnitInterval = 1.0
    """Scales a node's speed above the low end of its range: low + headroom * (speed - low)."""
    extra_loss: Annotated[Gain, Field(ge=0)] = 0.0
    """Added path loss on every radio link."""


class Slowdowns(Section):
    """Each node's rounds are divided into periods, of which some are slow. Only the `oracle`
    estimator knows which."""

    chance: UnitInterval = 0.0
    """The probability that a period is slow."""
    factor: Annotated[Amount, Field(ge=1)] = 3.0
    """How many times slower a node is in a slow period."""
    rounds: Count = 100
    """The number of rounds in a period."""


class WorldConfig(Section):
    """How links and speeds vary over a run."""

    radio: Annotated[
        Radio | None,
        NoneByName,
        also_accepts(lambda v: {} if v is True else v, lambda _: {"const": True}),
    ] = None
    """Derives link rates from distance and fading. `{}` is a radio with every default."""
    shared_medium: bool = False
    """Whether a plan may allocate airtime. See [Links](world.md#links)."""
    duplex: Annotated[str, one_of("kind of duplex", ("half", "full"))] = "half"
    """`full` lets a device send and receive at once. It matters only with micro-batches."""
    contexts: Annotated[tuple[Context, ...], Field(min_length=1), Listed] = (Context(),)
    """The loads that the world goes through. By default there is one context, with no load."""
    context_rounds: Count = 25
    """The number of rounds that each context lasts."""
    transitions: Annotated[tuple[tuple[UnitInterval, ...], ...] | None, NoneByName] = None
    """A Markov transition matrix, with a row of probabilities for each context. The run starts in
    the first context. Without a matrix, the contexts repeat in order."""
    reshuffle: UnitInterval = 0.0
    """How much nodes' relative speeds change between contexts, from 0 to 1. That fraction of a
    node's position in its range of speeds is redrawn for each context."""
    speed_noise: Fraction = 0.0
    """Each round, a speed varies uniformly by up to this fraction, up or down."""
    link_noise: Fraction = 0.0
    """Each round, a link's rate drops uniformly by up to this fraction."""
    slowdowns: Slowdowns = Slowdowns()
    """Periods in which a node is slower."""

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
