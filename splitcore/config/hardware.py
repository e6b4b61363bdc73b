"""Hardware files: what each kind of operator costs on a real board. See docs/hardware.md."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic.dataclasses import dataclass

from splitcore.config.fields import NONE, quantity
from splitcore.config.power import Power
from splitcore.config.units import SPEED
from splitcore.errors import first_problem, unknown

OperatorKind = Literal[
    "matmul",
    "attention",
    "convolution",
    "pointwise",
    "depthwise",
    "norm",
    "pool",
    "activation",
    "random",
    "reduction",
    "elementwise",
]
OPERATOR_KINDS: tuple[OperatorKind, ...] = get_args(OperatorKind)
PRESET_FOLDER = Path(__file__).with_name("hardware_presets")
PRESETS = frozendict((file.stem, file) for file in sorted(PRESET_FOLDER.glob("*.json")))
MAX_BYTES = 2**20
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


class OperatorCost(NamedTuple):
    """The cost of one kind of operator, in seconds per call, per FLOP and per byte."""

    per_call: NonNegativeFloat
    per_flop: NonNegativeFloat
    per_byte: NonNegativeFloat


OperatorCosts = Annotated[
    Mapping[OperatorKind, OperatorCost], Field(min_length=len(OPERATOR_KINDS))
]


@dataclass(frozen=True, config=_STRICT)
class Validation:
    """The relative error on models that were left out of the fit, and those models' size range."""

    median_error: NonNegativeFloat
    worst_error: NonNegativeFloat
    batch_size: tuple[int, int]
    forward_flops: tuple[float, float]
    """The smallest and largest FLOPs per sample."""


@dataclass(frozen=True, eq=False, config=_STRICT)
class Hardware:
    """The operator costs of a board, phone or GPU, as `splitbed calibrate` writes them."""

    name: Annotated[str, Field(max_length=200)]
    source: str
    """Where its figures come from."""
    speed: Annotated[float, *quantity(SPEED)]
    """FLOP/s on the reference workload."""
    validation: Validation
    forward: OperatorCosts
    backward: OperatorCosts
    power: Power | None = None
    format: Literal[1] = 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hardware) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.speed))

    def to_json(self) -> Any:
        return _ADAPTER.dump_python(self, mode="json")

    def to_text(self) -> str:
        """The text of a hardware file, with each list of numbers on one line."""
        text = json.dumps(self.to_json(), indent=2)
        return re.sub(r"\[\n[^][]*\]", lambda found: json.dumps(json.loads(found[0])), text) + "\n"


_ADAPTER = TypeAdapter(Hardware)


def is_file_name(given: object) -> bool:
    return isinstance(given, str) and bool(Path(given).suffix or "/" in given)


@functools.cache
def preset(name: str) -> Hardware:
    return _ADAPTER.validate_json(PRESETS[name].read_bytes())


def _read(given: object) -> Hardware | None:
    if given is None or given in NONE:
        return None
    if isinstance(given, str) and not is_file_name(given):
        if given not in PRESETS:
            raise ValueError(unknown("hardware", given, [*PRESETS, "FILE.json"]))
        return preset(given)
    try:
        if not isinstance(given, str):
            return _ADAPTER.validate_python(given)
        with open(given, encoding="utf-8-sig", errors="replace") as file:
            return _ADAPTER.validate_json(file.read(MAX_BYTES))
    except OSError as error:
        raise ValueError(f"cannot read {given}: {error.strerror}") from None
    except ValidationError as error:
        raise ValueError(
            f"{given!s:.200} is not as `splitbed calibrate` writes it: {first_problem(error)}"
        ) from None


def _write(hardware: Hardware | None) -> Any:
    """A preset's name, or else the file's content, so that the saved scenario needs no file."""
    if hardware is None:
        return None
    is_preset = hardware.name in PRESETS and hardware == preset(hardware.name)
    return hardware.name if is_preset else hardware.to_json()


HardwareSetting = Annotated[
    Hardware | None,
    PlainValidator(_read),
    PlainSerializer(_write),
    WithJsonSchema({"type": ["string", "object", "null"], "examples": list(PRESETS)}),
]
