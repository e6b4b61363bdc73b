"""The warm-up round, and the choice of the time scale: wall seconds per emulated second."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitcore.config.scenario import Scenario
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.schemes import SCHEMES, Cuts
from splitcore.schedule.steps import LINKS, Assignment, Phase
from splitcore.schedule.timeline import PerStep
from splitcore.world.world import World

_HEADROOM = 1.5
_LINK_BYTES_PER_S = 300e6
"""What one core can safely push through gRPC, both ends included."""
_SHORTEST_ROUND_S = 0.2
"""In wall time. A step list's messages and timers cost a few ms, which must be small beside it."""
_WAIT_S = 0.002
"""How long a transfer's end may wait for a core, at worst, for each device that shares it."""
_LINK_ERROR, _SHORTEST_TRANSFER_S = 0.05, 0.05
"""That wait is kept below `_LINK_ERROR` of every transfer of at least `_SHORTEST_TRANSFER_S`."""


def warm_up_phase(builder: ScheduleBuilder, devices: Sequence[int], edges: Sequence[int]) -> Phase:
    """A training phase for these nodes, at the cuts that send the fewest bytes."""

    def sent_bytes(cuts: Cuts) -> float:
        step_list = builder.step_list(cuts, builder.kinds[devices[0]])
        return sum(step.work_or_bytes for step in step_list if step.resource in ("up", "down"))

    cuts = min(builder.legal_cuts(), key=sent_bytes)
    share = 1 if builder.scheme.takes_turns else 1 / math.ceil(len(devices) / len(edges))
    return builder.training(
        {d: Assignment(edge, cuts, share) for d, edge in zip(devices, itertools.cycle(edges))}, {}
    )


class TimeScales(NamedTuple):
    """The warm-up round's emulated durations. The host's own delays must be small beside them."""

    round_s: float = math.inf
    transfer_s: float = math.inf
    """The duration of the shortest transfer."""

    @classmethod
    def of(cls, phase: Phase, rates: PerStep) -> TimeScales:
        seconds = timeline.modelled(phase, rates)
        transfers = [
            each
            for device, step_list in phase.steps_by_device.items()
            for step, each in zip(step_list, seconds[device], strict=True)
            if step.resource in LINKS and each
        ]
        ends = timeline.schedule_steps(phase, seconds, 0, {}).ends()
        return cls(max(ends.values()), min(transfers, default=math.inf))


def time_scale(
    scenario: Scenario, world: World, host_flops_per_s: float, cores: int, spans: TimeScales
) -> float:
    """The least slow-down at which the host keeps up even if every node is busy at once."""
    if scenario.emulation.time_scale != "auto":
        return scenario.emulation.time_scale
    devices, edges = world.peak_flops_per_s()
    scheme = SCHEMES[scenario.scheme]
    if not any(scheme.cut_counts) and scenario.codec.by_tensor_kind["updates"].name == "fp32":
        edges = edges * 0
    elif not (scenario.edges.shared or scheme.takes_turns):
        edges = edges * min(
            scenario.edges.capacity or math.inf, math.ceil(len(devices) / len(edges))
        )
    first = world.conditions(1)
    links = (np.maximum(first.uplink_bps, first.downlink_bps).max(axis=1) / 8).tolist()
    backhaul = scenario.edges.link / 8 if scenario.edges.count > 1 else 0.0
    # A node computes on one thread, and the nodes together have the host's cores.
    compute = max(devices.max(), edges.max(), (devices.sum() + edges.sum()) / cores)
    transfer = max(*links, backhaul, sum(links) / cores)
    busy = _HEADROOM * max(compute / host_flops_per_s, transfer / _LINK_BYTES_PER_S)
    punctual = for_transfers(spans.transfer_s, len(devices) / cores)
    return math.ceil(10 * max(1.0, busy, punctual, _SHORTEST_ROUND_S / spans.round_s)) / 10


def for_transfers(shortest_s: float, devices_per_core: float) -> float:
    """The time scale at which waiting for a core hardly lengthens a transfer."""
    return _WAIT_S * devices_per_core / (_LINK_ERROR * max(shortest_s, _SHORTEST_TRANSFER_S))
