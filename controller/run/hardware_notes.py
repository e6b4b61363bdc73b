"""What a run's summary says about the hardware files that its times are predicted from."""

from typing import Any

from splitcore.config.hardware import Hardware
from splitcore.config.scenario import Scenario
from splitcore.schedule.profile import Profile
from splitcore.schedule.schemes import SCHEMES
from splitcore.schedule.steps import micro_sizes

_FAR = 4
"""A model is far outside a checked range if it lies this many times beyond either end."""


def hardware_notes(
    scenario: Scenario, profile: Profile, batch_sizes: list[int]
) -> list[dict[str, Any]]:
    """An entry for each kind of hardware that the nodes have."""
    pieces = scenario.train.micro_batches if any(SCHEMES[scenario.scheme].cut_counts) else 1
    sizes: dict[Hardware, set[int]] = {}
    for group, size in zip(scenario.device_groups(), batch_sizes, strict=True):
        for hardware in filter(None, (group.hardware, scenario.edges.hardware)):
            sizes.setdefault(hardware, set()).update(micro_sizes(size, pieces))
    flops = sum(block.forward_flops for block in profile.blocks)
    return [
        {
            "name": hardware.name,
            "times": "predicted",
            "source": hardware.source,
            "median_error": hardware.validation.median_error,
            "worst_error": hardware.validation.worst_error,
            "outside_range": _outside_range(hardware, own, flops),
        }
        for hardware, own in sizes.items()
    ]


def _outside_range(hardware: Hardware, batch_sizes: set[int], flops: float) -> list[str]:
    checked = hardware.validation
    found = [
        *(("a batch of {:,.0f}", size, checked.batch_size) for size in sorted(batch_sizes)),
        ("{:,.1f} MFLOP a sample", flops / 1e6, tuple(end / 1e6 for end in checked.forward_flops)),
    ]
    return [
        f"{text.format(value)}, where {low:,.0f}{f' to {high:,.0f}' * (high > low)} was checked"
        for text, value, (low, high) in found
        if not low / _FAR <= value <= high * _FAR
    ][:5]
