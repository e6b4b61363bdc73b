"""From steps to times: how fast each step goes, and when it starts once its length is known."""

import math
from collections.abc import Mapping, Sequence

from splitcore.steps import Phase
from splitcore.world import Conditions

PerStep = Mapping[int, Sequence[float]]
"""By device, a number for each step of its chain."""


def paces(phase: Phase, conditions: Conditions) -> PerStep:
    """FLOPs or bytes a second. This is where a device is held to its share of the edge."""
    device_speeds, edge_speeds = (speeds.tolist() for speeds in conditions.flops_per_s)
    result = {}
    for device, chain in phase.chains.items():
        edge, _, share = phase.plan[device]
        pace = {
            "device": device_speeds[device],
            "edge": edge_speeds[edge] * (share or 0.0),
            "up": conditions.uplink_bps.item(device, edge) / 8,
            "down": conditions.downlink_bps.item(device, edge) / 8,
        }
        result[device] = [pace[step.resource] if step.charged else math.inf for step in chain]
    return result


def modelled(phase: Phase, paces: PerStep) -> PerStep:
    """Each step's seconds by the profile alone."""
    return {
        device: [step.amount / pace for step, pace in zip(chain, paces[device], strict=True)]
        for device, chain in phase.chains.items()
    }


def lay(phase: Phase, durations: PerStep, start_s: float = 0.0) -> PerStep:
    """When each step starts: as soon as everything that it waits for has ended."""
    starts: dict[int, list[float]] = {device: [] for device in phase.chains}

    def advance(device: int) -> bool:
        """Lay a chain until it ends or meets a step that is not laid yet."""
        laid, seconds = starts[device], durations[device]
        now = laid[-1] + seconds[len(laid) - 1] if laid else start_s
        for index in range(len(laid), len(seconds)):
            if phase.waits:
                for other, awaited in phase.waits.get((device, index), ()):
                    if awaited >= len(starts[other]):
                        return False
                    now = max(now, starts[other][awaited] + durations[other][awaited])
            laid.append(now)
            now += seconds[index]
        return True

    waiting = list(phase.chains)
    while waiting:
        waiting = [device for device in waiting if not advance(device)]
    return starts


def ends(phase: Phase, durations: PerStep, start_s: float = 0.0) -> dict[int, float]:
    """When each device's chain ends."""
    return {d: at[-1] + durations[d][-1] for d, at in lay(phase, durations, start_s).items()}


def dependants(phase: Phase, dropped: set[int]) -> set[int]:
    """The dropped devices, and all whose results are built on theirs."""
    dropped = set(dropped)
    while dropped and (
        more := {
            device
            for (device, _), awaited in phase.waits.items()
            if device not in dropped and any(other in dropped for other, _ in awaited)
        }
    ):
        dropped |= more
    return dropped
