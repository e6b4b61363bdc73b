"""Quantities as people write them ("30 Mbit/s", "2 GFLOP/s", "500 ms"), read into base units."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

_NUMBER = r"\s*([+-]?\d+\.?\d*|[+-]?\.\d+)([eE][+-]?\d{1,2})?\s*"
_QUANTITY = re.compile(_NUMBER + r"([^\d\s.,]\S*)\s*")
_PREFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


@dataclass(frozen=True)
class Dimension:
    """A physical quantity, such as a rate. `units` gives each unit's size in the base unit."""

    noun: str
    example: str
    units: dict[str, Decimal]
    shown_in: str
    sign: Literal["above zero", "zero or more", "any"] = "above zero"

    def read(self, text: object) -> float:
        if self.sign == "zero or more" and text == 0:
            return 0.0
        match = _QUANTITY.fullmatch(text) if isinstance(text, str) else None
        if match is None or match[3] not in self.units:
            raise ValueError(
                f"{text!r} is not a {self.noun}; write a number and a unit, as in {self.example}"
            )
        value = float(Decimal(match[1] + (match[2] or "")) * self.units[match[3]])
        if not {"above zero": value > 0, "zero or more": value >= 0, "any": True}[self.sign]:
            raise ValueError(f"a {self.noun} must be {self.sign}, not {text!r}")
        return value

    def show(self, value: float) -> str:
        """Text that `read` parses to exactly this value."""
        number = (Decimal(repr(value)) / self.units[self.shown_in]).normalize()
        return f"{number:f} {self.shown_in}"

    @property
    def schema(self) -> dict[str, Any]:
        """What `read` takes, as JSON Schema."""
        text = {
            "type": "string",
            "pattern": rf"^{_NUMBER}({'|'.join(sorted(self.units))})\s*$",
            "patternErrorMessage": f"Write a number and a unit, as in {self.example}.",
        }
        return {"anyOf": [text, {"const": 0}]} if self.sign == "zero or more" else text


def _prefixed(names: str, size: int, *, any_case: bool) -> dict[str, Decimal]:
    return {
        spelling + name: Decimal(factor * size)
        for prefix, factor in _PREFIXES.items()
        for spelling in {prefix, prefix.upper(), prefix.lower() if any_case else prefix}
        for name in names.split()
    }


# "mb/s" is left out, because people use it for both bits and bytes.
RATE = Dimension(
    "rate",
    "30 Mbit/s or 3.75 MB/s",
    _prefixed("bit/s bits/s bit bps", 1, any_case=True)
    | _prefixed("b/s", 1, any_case=False)
    | _prefixed("B/s Bps byte/s bytes/s", 8, any_case=False),
    "Mbit/s",
)
SPEED = Dimension(
    "speed",
    "2 GFLOP/s",
    _prefixed("FLOP/s FLOPs/s FLOPS FLOPs Flop/s Flops flop/s flops", 1, any_case=True),
    "GFLOP/s",
)
DURATION = Dimension(
    "duration",
    "5 s or 200 ms",
    {name: Decimal(1) for name in ("s", "sec", "second", "seconds")}
    | dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), Decimal("1e-6"))
    | {"ms": Decimal("1e-3"), "min": Decimal(60), "h": Decimal(3600)},
    "s",
)
DELAY = replace(DURATION, noun="delay", example="20 ms", shown_in="ms", sign="zero or more")
DISTANCE = Dimension(
    "distance", "500 m", {"m": Decimal(1), "km": Decimal(1000)}, "m", "zero or more"
)
FREQUENCY = Dimension("bandwidth", "20 MHz", _prefixed("Hz hz", 1, any_case=False), "MHz")
GAIN = Dimension("ratio", "8 dB", {"dB": Decimal(1), "db": Decimal(1)}, "dB", "any")
POWER = Dimension("power", "23 dBm", {"dBm": Decimal(1), "dbm": Decimal(1)}, "dBm", "any")
WATTS = Dimension(
    "power",
    "6 W",
    {"W": Decimal(1), "mW": Decimal("1e-3"), "kW": Decimal(1000)},
    "W",
    "zero or more",
)
ENERGY = Dimension(
    "quantity of energy",
    "40 kJ or 10 Wh",
    _prefixed("J", 1, any_case=False)
    | {
        "mJ": Decimal("1e-3"),
        "mWh": Decimal("3.6"),
        "Wh": Decimal(3600),
        "kWh": Decimal(3_600_000),
    },
    "J",
)
SIZE = Dimension(
    "size",
    "512 MB or 2 GiB",
    _prefixed("B", 1, any_case=False)
    | {f"{prefix}iB": Decimal(1024**power) for power, prefix in enumerate("KMGT", 1)},
    "MB",
)
NOISE = Dimension("noise density", "-174 dBm/Hz", {"dBm/Hz": Decimal(1)}, "dBm/Hz", "any")
