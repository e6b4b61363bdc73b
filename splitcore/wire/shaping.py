"""Limiting the rate of one direction of one connection.

The sender limits the rate. The receiver measures, and applies the delay (worker/transfer.py).
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Protocol


class Pacer(Protocol):
    """Decides when each part of a frame may be sent."""

    name: str
    queues: bool
    """Whether written bytes wait in a rate-limited kernel queue. If not, they cross at once."""

    async def wait_until_due(self, size: int, since: float) -> None:
        """Wait until `size` bytes of a frame begun at `since` (monotonic) are due to arrive."""


class Shaper(Pacer, Protocol):
    """A `Pacer` for one connection, whose rate can be changed."""

    async def set_rate(self, bytes_per_s: float) -> None:
        """Set the goodput, in bytes per wall second. An infinite rate lifts the limit."""

    async def close(self) -> None: ...


class Paced:
    """Shaping inside the process, which needs no privilege: chunks are held until they are due."""

    name, queues = "paced", False

    def __init__(self, bytes_per_s: float = math.inf) -> None:
        self._bytes_per_s = bytes_per_s

    async def set_rate(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s

    async def wait_until_due(self, size: int, since: float) -> None:
        await sleep_until(since + size / self._bytes_per_s)

    async def close(self) -> None:
        pass


class Unshaped(Paced):
    """A real link, whose rate is not limited."""

    name = "native"

    async def set_rate(self, bytes_per_s: float) -> None:
        pass


class TracePacer:
    """Pacing at a varying rate. `seconds(size, since)` is the wall time that `size` bytes take."""

    name, queues = "paced", False

    def __init__(self, seconds: Callable[[int, float], float]) -> None:
        self._seconds = seconds

    async def wait_until_due(self, size: int, since: float) -> None:
        await sleep_until(since + self._seconds(size, since))


async def sleep_until(moment: float) -> None:
    """Sleep until `time.monotonic()` reaches `moment`."""
    if (seconds := moment - time.monotonic()) > 0:
        await asyncio.sleep(seconds)
