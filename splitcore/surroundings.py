"""The sections of a scenario that describe its world: links, radio and contexts."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from splitcore.fields import (
    Amount,
    Count,
    Fraction,
    Fractions,
    Listed,
    NoneByName,
    Section,
    Span,
    one_of,
    quantity,
    read_span,
    show_span,
    span,
)
from splitcore.units import DISTANCE, DURATION, FREQUENCY, GAIN, NOISE, POWER, RATE

Share = Annotated[Amount, Field(le=1)]
Distance = Annotated[float, *quantity(DISTANCE)]
Gain = Annotated[float, *quantity(GAIN), Field(ge=-300, le=300)]
Power = Annotated[float, *quantity(POWER), Field(ge=-300, le=300)]
Positions = Annotated[tuple[tuple[float, float], ...] | None, NoneByName]
"""Metres from a corner of the area."""


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e9:
        raise ValueError(f"write a number above zero, not {value!r}")
    return float(value)


class TraceFile(Section):
    """A Mahimahi trace or, with a unit, a table. Columns go by name, or by number from 1."""

    trace: str
    unit: Annotated[str | None, NoneByName] = None
    time: Count | str = 1
    rate: Count | str = 2
    time_unit: Annotated[str, one_of("unit of time", DURATION.units)] = "s"
    time_format: Annotated[str | None, NoneByName] = None
    stagger: bool = False

    @model_validator(mode="after")
    def _has_a_unit(self) -> Self:
        if self.unit not in RATE.units and (self.unit or (self.time, self.rate) != (1, 2)):
            raise ValueError("a table needs the unit of its rates, as in unit: Mbit/s or kB/s")
        return self


class Multiple(Section):
    times_uplink: Annotated[Span, *span(_factor, float)]


LinkSetting = Span | TraceFile | Multiple | Literal["radio"]


def _read_link(given: Any) -> LinkSetting:
    if given == "radio":
        return "radio"
    if isinstance(given, dict):
        return (Multiple if "times_uplink" in given else TraceFile).model_validate(given)
    return read_span(RATE.read, given)


def _show_link(link: LinkSetting) -> Any:
    if isinstance(link, Span):
        return show_span(RATE.show, link)
    return link if isinstance(link, str) else link.model_dump(mode="json")


Link = Annotated[LinkSetting, PlainValidator(_read_link), PlainSerializer(_show_link)]


class Radio(Section):
    area: Annotated[Distance, Field(gt=0)] = 500.0
    loss_at_1km: Gain = 128.1
    loss_per_decade: Gain = 37.6
    min_distance: Annotated[Distance, Field(gt=0)] = 10.0
    shadowing: Annotated[Gain, Field(ge=0, le=50)] = 0.0
    fading: Annotated[str, one_of("fading", ("none", "rayleigh"))] = "none"
    device_power: Power = 23.0
    edge_power: Power = 30.0
    noise: Annotated[float, *quantity(NOISE), Field(ge=-300, le=300)] = -174.0
    bandwidth: Annotated[float, *quantity(FREQUENCY)] = 20e6
    intra_interference: Share = 0.0
    inter_interference: Share = 0.0
    mobility: Distance = 0.0


class Context(Section):
    """The loads are the share of each node's speed, and of each link's rate, that is taken away."""

    device_load: Fractions = Span(0, 0)
    edge_load: Fractions = Span(0, 0)
    link_load: Fractions = Span(0, 0)
    headroom: Share = 1.0
    """How much is left of what a node's speed has above the low end of its range."""
    extra_loss: Annotated[Gain, Field(ge=0)] = 0.0


class Slowdowns(Section):
    chance: Share = 0.0
    factor: Annotated[Amount, Field(ge=1)] = 3.0
    rounds: Count = 100


class Surroundings(Section):
    radio: Annotated[
        Radio | None, NoneByName, BeforeValidator(lambda v: {} if v is True else v)
    ] = None
    shared_medium: bool = False
    duplex: Annotated[str, one_of("kind of duplex", ("half", "full"))] = "half"
    """Whether a device can send and receive at once. It matters only with micro-batches."""
    contexts: Annotated[tuple[Context, ...], Listed, Field(min_length=1)] = (Context(),)
    context_rounds: Count = 25
    transitions: Annotated[tuple[tuple[Share, ...], ...] | None, NoneByName] = None
    reshuffle: Share = 0.0
    speed_noise: Fraction = 0.0
    link_noise: Fraction = 0.0
    slowdowns: Slowdowns = Slowdowns()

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
