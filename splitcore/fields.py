"""The kinds of value that a scenario holds, each read as people write it."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, NamedTuple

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
from splitcore.units import DELAY, DURATION, RATE, SPEED, Dimension


class Span(NamedTuple):
    """A range that each node draws its own value from. A single value has both ends equal."""

    low: float
    high: float


def read_span(read: Callable[[Any], float], value: object) -> Span:
    ends = value if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2:
        raise ValueError(f"a range is a pair, [low, high], not {value!r}")
    if (found := Span(read(ends[0]), read(ends[1]))).low > found.high:
        raise ValueError(f"a range starts with its low end, unlike {value!r}")
    return found


def show_span(show: Callable[[float], Any], ends: Span) -> Any:
    return show(ends.low) if ends.low == ends.high else [show(end) for end in ends]


def span(read: Callable[[Any], float], show: Callable[[float], Any]) -> tuple[Any, Any]:
    return PlainValidator(lambda v: read_span(read, v)), PlainSerializer(
        lambda v: show_span(show, v)
    )


def quantity(dimension: Dimension) -> tuple[Any, Any]:
    return BeforeValidator(dimension.read), PlainSerializer(dimension.show)


def _fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise ValueError(f"write a fraction from 0 up to but not including 1, not {value!r}")
    return float(value)


def one_of(what: str, names: Collection[str]) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in names:
            raise ValueError(unknown(what, name, names))
        return name

    return AfterValidator(validate)


def no_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"write a number, not {str(value).lower()}")
    return value


NoneByName = BeforeValidator(lambda value: None if value in ("none", "None") else value)
Listed = BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
Whole = Annotated[int, BeforeValidator(no_booleans), Field(ge=0, lt=2**32)]
Count = Annotated[int, BeforeValidator(no_booleans), Field(ge=1, lt=2**32)]
Amount = Annotated[float, BeforeValidator(no_booleans), Field(ge=0)]
Positive = Annotated[float, BeforeValidator(no_booleans), Field(gt=0)]
Fraction = Annotated[float, PlainValidator(_fraction)]
Rate = Annotated[float, *quantity(RATE)]
Duration = Annotated[float, *quantity(DURATION)]
Delay = Annotated[float, *quantity(DELAY)]
Delays = Annotated[Span, *span(DELAY.read, DELAY.show)]
Speeds = Annotated[Span, *span(SPEED.read, SPEED.show)]
Fractions = Annotated[Span, *span(_fraction, float)]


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


class Named(Section):
    """A section that may be written as its name alone."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given


class Choice(BaseModel):
    """A built-in's name or FILE.py:NAME, written bare or as {name: ..., option: ...}."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: object) -> object:
        return given if isinstance(given, dict | cls) else {"name": given}

    @model_serializer
    def _to_bare_name(self) -> Any:
        return {"name": self.name, **self.options} if self.options else self.name
