"""Holding one direction of one connection to a rate. The sender shapes; the receiver measures."""

import asyncio
import math
import time
from typing import Protocol


class Shaper(Protocol):
    name: str

    async def set_rate(self, bytes_per_s: float) -> None:
        """Goodput, in wall time. An infinite rate lifts the limit."""

    async def carry(self, size: int, since: float) -> None:
        """Return when a frame begun at `since` may have this many bytes on the other side."""

    async def close(self) -> None: ...


class Paced:
    """Shaping inside the process, which needs no privilege: chunks are held until they are due."""

    name = "paced"

    def __init__(self, bytes_per_s: float = math.inf) -> None:
        self._bytes_per_s = bytes_per_s

    async def set_rate(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s

    async def carry(self, size: int, since: float) -> None:
        await sleep_until(since + size / self._bytes_per_s)

    async def close(self) -> None:
        pass


async def sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        await asyncio.sleep(seconds)
