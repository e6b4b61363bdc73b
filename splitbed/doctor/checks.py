"""The doctor's three checks. Each runs one probe, and turns its rounds into a finding."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from splitbed.doctor import probes
from splitbed.results.reader import Record

_LINKS = 16
_TRANSFER_S = 0.1
_ROUNDS_PER_SIZE = 3


class Finding(NamedTuple):
    """The outcome of one check: whether it passed, what was measured, and what to do about it."""

    check: str
    good: bool
    measured: str
    advice: str = ""


def examine(
    devices: int, attach: str | None, on_progress: Callable[[str], None]
) -> Iterator[Finding]:
    """Run the three checks with up to `devices` devices, and yield each finding."""
    on_progress("timing transfers")
    yield check_links(
        probes.run_probe(probes.links(min(_LINKS, devices), _TRANSFER_S, rounds=5), attach)
    )
    on_progress("timing computations")
    # Alternate the two sizes, so that drift in the host's speed affects both equally.
    sizes = ([2] * 6 + [devices] * 6) * 2
    yield check_compute(probes.run_probe(probes.varying_participants("virtual", sizes), attach))
    on_progress("adding devices in real time")
    sizes = [size for size in _device_counts(devices) for _ in range(_ROUNDS_PER_SIZE)]
    yield check_capacity(probes.run_probe(probes.varying_participants("realtime", sizes), attach))


def _device_counts(most: int) -> list[int]:
    """Return 1, 2, 3, 4, 6, 8, 12 and so on, ending with `most`."""
    counts = {base << doubling for base in (1, 3) for doubling in range(most.bit_length())}
    return [*sorted(count for count in counts if count < most), most]


def check_links(rounds: Sequence[Record]) -> Finding:
    """Check that transfers achieve their stated rates."""
    transfers = probes.transfers(rounds)
    median, worst = probes.median_and_worst(transfers)
    rates = sorted({transfer.rate_bps / 1e6 for transfer in transfers})
    measured = (
        f"transfers are {median:.1%} off their stated rate at the median and {worst:.1%} at worst, "
        f"against {probes.LINK_MEDIAN:.0%} and {probes.LINK_WORST:.0%} allowed, on "
        f"{len(rounds[0]['devices'])} {'+'.join(sorted({t.shaper for t in transfers}))} links at "
        f"once, from {rates[0]:.0f} to {rates[-1]:.0f} Mbit/s"
    )
    # The error is mostly a fixed delay, which counts for less in a transfer that is slowed down.
    if (excess := max(median / probes.LINK_MEDIAN, worst / probes.LINK_WORST)) <= 1:
        return Finding("links", True, measured)
    advice = (
        "That is with no slowing down, whereas emulation.time_scale: auto allows for a small host. "
        f"If you set it yourself, set time_scale to {math.ceil(excess)} or more where transfers "
        f"are as short as {_TRANSFER_S * 1e3:.0f} ms. Stop other work on this host, or use clock: "
        "virtual, which has no link error."
    )
    return Finding("links", False, measured, advice)


def check_compute(rounds: Sequence[Record]) -> Finding:
    """Check that a device's emulated compute time does not depend on how many devices train."""
    groups = probes.by_participants(rounds)
    few, many = min(groups), max(groups)
    if few == many:
        return Finding("compute", False, "not measured", "Start at least three devices.")
    error = probes.compute_s(groups[many]) / probes.compute_s(groups[few]) - 1
    measured = (
        f"a device's emulated compute moves by {error:+.1%} with {many} devices at work instead of "
        f"{few}, against {probes.COMPUTE:.0%} allowed"
    )
    if abs(error) <= probes.COMPUTE:
        return Finding("compute", True, measured)
    advice = (
        "Stop other work on this host, and hold its processor to one frequency if you can. To "
        "compare different numbers of devices here, set emulation.compute: modelled."
    )
    return Finding("compute", False, measured, advice)


def check_capacity(rounds: Sequence[Record]) -> Finding:
    """Find how many devices this host can emulate in real time."""
    lags = {size: probes.lag(lines) for size, lines in probes.by_participants(rounds).items()}
    # Search from the largest count down, so that one noisy round with few devices is ignored.
    too_many = list(itertools.takewhile(lambda size: lags[size] > probes.LAG, reversed(lags)))
    capacity = max(lags.keys() - set(too_many), default=0)
    device = f"lenet at {probes.DEVICE['speed']} and {probes.DEVICE['uplink']}"
    if not too_many:
        measured = f"all {capacity} devices that were tried keep to real time ({device})"
        advice = "Try more, with --devices or more replicas, to find the limit."
        return Finding("real time", True, f"{measured}, with {lags[capacity]:.1%} of lag", advice)
    shown = ", ".join(f"{lags[size]:.1%} with {size}" for size in lags if size >= capacity)
    measured = (
        f"the host carries {capacity} devices ({device}) within {probes.LAG:.0%} of real time; "
        f"rounds lag by {shown}"
    )
    most = too_many[0]
    advice = (
        f"For {most} such devices, set emulation.time_scale to "
        f"{math.ceil(lags[most] / probes.LAG)} or more, or use clock: virtual, which never lags."
    )
    return Finding("real time", capacity > 0, measured, advice)
