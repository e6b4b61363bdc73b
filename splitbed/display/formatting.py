"""Formats numbers, units and step names for display."""

from collections.abc import Sequence

NOTHING = "\N{EN DASH}"

SPENT = {
    "compute_s": "device compute",
    "edge_s": "edge compute",
    "up_s": "uplink",
    "down_s": "downlink",
    "exchange_s": "edge exchange",
    "waiting_s": "waiting",
}
"""The label for each key of a record's `spent`."""
TRANSFER_LABELS = {
    "send_activations": "activations, up",
    "return_activations": "activations, down",
    "send_gradients": "gradients, up",
    "return_gradients": "gradients, down",
    "push_weights": "weights, up",
    "fetch_weights": "weights, down",
    "give_blocks": "block migration, up",
    "take_blocks": "block migration, down",
    "exchange": "edge to edge",
}
"""The label for each transfer step, by the step's name."""


def scale(value: float, unit: str) -> tuple[float, str]:
    """Return the power of 1,000 to divide `value` by, and `unit` with the matching SI prefix."""
    power = next((power for power in (4, 3, 2, 1) if value >= 1000**power), 0)
    return 1000.0**power, ("", "k", "M", "G", "T")[power] + unit


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return NOTHING
    size, name = scale(value, unit)
    return f"{figures(value / size)} {name}"


def figures(value: float) -> str:
    """Format to three significant figures, or as a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    return f"{figures(1e3 * seconds)} ms" if 0 < seconds < 1 else f"{figures(seconds)} s"


def energy(joules: float | None) -> str:
    if joules is not None and 0 < joules < 1:
        return f"{figures(1e3 * joules)} mJ"
    return quantity(joules, "J")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def cuts(blocks: Sequence[int] | None) -> str:
    return f"({', '.join(map(str, blocks))})" if blocks else "no cut"


def transfer_label(step: str) -> str:
    return TRANSFER_LABELS.get(step, step.replace("_", " "))


def printable(text: str, most: int) -> str:
    """Truncate to `most` characters, and blank out control characters, which SVG cannot hold."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
