"""Holding one direction of one connection to a rate. The sender shapes; the receiver measures."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Protocol


class Pacer(Protocol):
    name: str
    queues: bool
    """It holds written bytes to the rate. Otherwise they cross at once."""

    async def carry(self, size: int, since: float) -> None:
        """Return when a frame begun at `since` may have this many bytes on the other side."""


class Shaper(Pacer, Protocol):
    async def set_rate(self, bytes_per_s: float) -> None:
        """Goodput, in wall time. An infinite rate lifts the limit."""

    async def close(self) -> None: ...


class Paced:
    """Shaping inside the process, which needs no privilege: chunks are held until they are due."""

    name, queues = "paced", False

    def __init__(self, bytes_per_s: float = math.inf) -> None:
        self._bytes_per_s = bytes_per_s

    async def set_rate(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s

    async def carry(self, size: int, since: float) -> None:
        await sleep_until(since + size / self._bytes_per_s)

    async def close(self) -> None:
        pass


class Unshaped(Paced):
    """A real link, which sets its own pace."""

    name = "native"

    async def set_rate(self, bytes_per_s: float) -> None:
        pass


class TracePacer:
    """Pacing by any rule: `seconds(size, since)` is the wall time that so many bytes take."""

    name, queues = "paced", False

    def __init__(self, seconds: Callable[[int, float], float]) -> None:
        self._seconds = seconds

    async def carry(self, size: int, since: float) -> None:
        await sleep_until(since + self._seconds(size, since))


async def sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        await asyncio.sleep(seconds)
