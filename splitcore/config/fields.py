"""The types of a scenario's values, and how each is parsed.

A key is described by the docstring below it, in Markdown. That text and these types are the source
of the reference page, the JSON Schema and `splitbed init`, which shows each first sentence.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from splitcore.config.units import DELAY, DURATION, RATE, SPEED, Dimension
from splitcore.errors import nearest, unknown

Schema = dict[str, Any]
"""A fragment of JSON Schema, which says how a value may be written."""


class Range(NamedTuple):
    """A range from which each node draws its own value. For a single value, low == high."""

    low: float
    high: float


def read_range(read: Callable[[Any], float], value: object) -> Range:
    ends = value if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2:
        raise ValueError(f"a range is a pair, [low, high], not {value!r}")
    if (found := Range(read(ends[0]), read(ends[1]))).low > found.high:
        raise ValueError(f"a range must start with its low end, unlike {value!r}")
    return found


def show_range(show: Callable[[float], Any], ends: Range) -> Any:
    return show(ends.low) if ends.low == ends.high else [show(end) for end in ends]


def range_schema(one: Schema) -> Schema:
    return {"anyOf": [one, {"type": "array", "items": one, "minItems": 2, "maxItems": 2}]}


def range_of(read: Callable[[Any], float], show: Callable[[float], Any], one: Schema) -> list[Any]:
    return [
        PlainValidator(lambda given: read_range(read, given)),
        PlainSerializer(lambda ends: show_range(show, ends)),
        WithJsonSchema(range_schema(one)),
    ]


def quantity(dimension: Dimension) -> list[Any]:
    return [
        BeforeValidator(dimension.read),
        PlainSerializer(dimension.show),
        WithJsonSchema(dimension.schema),
    ]


@dataclass(frozen=True)
class _AlternativeForm(BeforeValidator):
    """A validator that accepts another way to write a value, and widens the schema to match."""

    widen_schema: Callable[[Schema], Schema] = dict

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Schema:
        return self.widen_schema(handler(core))


def also_accepts(
    read: Callable[[Any], Any], written: Callable[[Schema], Schema]
) -> _AlternativeForm:
    return _AlternativeForm(read, widen_schema=lambda usual: {"anyOf": [usual, written(usual)]})


def as_number(value: Any) -> float:
    """`value` as a float, or NaN (which fails every range check). A quoted number is accepted."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def _fraction(value: object) -> float:
    if not 0 <= as_number(value) < 1:
        raise ValueError(f"write a fraction from 0 up to but not including 1, not {value!r}")
    return as_number(value)


def _interval(value: object) -> int | float:
    return value if type(value) is int and value >= 0 else DURATION.read(value)


def one_of(what: str, names: Collection[str]) -> _AlternativeForm:
    def validate(name: object) -> object:
        if not isinstance(name, str) or name not in names:
            raise ValueError(unknown(what, name, names))
        return name

    return _AlternativeForm(validate, widen_schema=lambda _: {"enum": list(names)})


def no_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"write a number, not {str(value).lower()}")
    return value


NONE = "none", "None"
_FRACTION = {"type": "number", "minimum": 0, "exclusiveMaximum": 1}

NoneByName = also_accepts(lambda v: None if v in NONE else v, lambda _: {"const": "none"})
Listed = also_accepts(
    lambda v: [v] if isinstance(v, dict | BaseModel) else v, lambda many: many["items"]
)
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(no_booleans)]
Count = Annotated[int, Field(ge=1, lt=2**32), BeforeValidator(no_booleans)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(no_booleans)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(no_booleans)]
Fraction = Annotated[float, PlainValidator(_fraction), WithJsonSchema(_FRACTION)]
Rate = Annotated[float, *quantity(RATE)]
Duration = Annotated[float, *quantity(DURATION)]
Delay = Annotated[float, *quantity(DELAY)]
Wait = Annotated[float, *quantity(replace(DURATION, sign="zero or more"))]
Interval = Annotated[
    int | float,
    PlainValidator(_interval),
    PlainSerializer(lambda value: value if isinstance(value, int) else DURATION.show(value)),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 0}, DURATION.schema]}),
]
"""An int is a number of rounds, and a float is a number of seconds."""
Delays = Annotated[Range, *range_of(DELAY.read, DELAY.show, DELAY.schema)]
Speeds = Annotated[Range, *range_of(SPEED.read, SPEED.show, SPEED.schema)]
Fractions = Annotated[Range, *range_of(_fraction, float, _FRACTION)]


class Section(BaseModel):
    """A mapping in which every key has a default and an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, protected_namespaces=(), use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: object) -> object:
        if given is None:
            return {}
        if not isinstance(given, dict | cls):
            raise ValueError(f"expected keys such as {next(iter(cls.model_fields))}, not {given!r}")
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(cls._misplaced(key) or unknown("key", key, cls.model_fields))
        return given

    @classmethod
    def _misplaced(cls, key: object) -> str | None:
        sections = [
            name
            for name, field in cls.model_fields.items()
            if any(key in inner.model_fields for inner in sections_in(field.annotation))
        ]
        if not sections or nearest(key, cls.model_fields):
            return None
        return f"unknown key {key!r} here; it goes under {' or '.join(sections)}"


def sections_in(annotation: Any) -> list[type[BaseModel]]:
    """The section classes that a key with this annotation may hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [] if annotation is PluginSpec else [annotation]
    return [found for inner in get_args(annotation) for found in sections_in(inner)]


class Named(Section):
    """A section that may be written as its name alone."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given


class PluginSpec(BaseModel):
    """A built-in's name or FILE.py:NAME, written bare or as {name: ..., option: ...}."""

    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True)
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str
    """A built-in, or `FILE.py:NAME`. Any other keys are its options."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: object) -> object:
        if not isinstance(given, dict | cls):
            return {"name": given}
        if isinstance(given, dict) and "name" not in given:
            raise ValueError(
                f"the name is missing; write {{name: ..., option: ...}}, not {given!r:.60}"
            )
        return given

    @model_serializer
    def _to_bare_name(self) -> Any:
        return {"name": self.name, **self.options} if self.options else self.name
