"""Quantities as people write them ("30 Mbit/s", "2 GFLOP/s", "500 ms"), read into base units."""

import re
from dataclasses import dataclass
from decimal import Decimal

_QUANTITY = re.compile(r"\s*(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?\s*([^\d\s.,]\S*)\s*")
_PREFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


@dataclass(frozen=True)
class Dimension:
    noun: str
    example: str
    units: dict[str, Decimal]
    shown_in: str

    def read(self, text: object) -> float:
        match = _QUANTITY.fullmatch(text) if isinstance(text, str) else None
        if match is None or match[3] not in self.units:
            raise ValueError(
                f"{text!r} is not a {self.noun}; write a number and a unit, as in {self.example}"
            )
        value = float(Decimal(match[1] + (match[2] or "")) * self.units[match[3]])
        if value <= 0:
            raise ValueError(f"a {self.noun} must be above zero, not {text!r}")
        return value

    def show(self, value: float) -> str:
        """Text that reads back as exactly this value."""
        number = (Decimal(repr(value)) / self.units[self.shown_in]).normalize()
        return f"{number:f} {self.shown_in}"


def _prefixed(names: str, size: int, *, any_case: bool) -> dict[str, Decimal]:
    return {
        spelling + name: Decimal(factor * size)
        for prefix, factor in _PREFIXES.items()
        for spelling in {prefix, prefix.upper(), prefix.lower() if any_case else prefix}
        for name in names.split()
    }


# "mb/s" is left out: people use it for both bits and bytes.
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
    | {"us": Decimal("1e-6"), "ms": Decimal("1e-3"), "min": Decimal(60), "h": Decimal(3600)},
    "s",
)
