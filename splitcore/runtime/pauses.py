"""An event loop whose clock stops while its process is suspended.

SIGSTOP, `docker pause` and a suspended virtual machine leave the monotonic clock running, so every
timeout would expire at once on resuming. This loop wakes regularly. A long gap between two readings
of its clock, in which the process used no CPU, is a pause and is left out of `loop.time()`.
"""

import asyncio
import math
import selectors
import time

SHORTEST_PAUSE_S = 4.0
"""The default shortest gap that counts as a pause. It is well below any timeout, and an idle
process then wakes only every 2 s."""


class PauseAwareLoop(asyncio.SelectorEventLoop):
    """An event loop whose `time()` leaves out pauses longer than `shortest_s`."""

    def __init__(
        self, selector: selectors.BaseSelector | None = None, shortest_s: float = SHORTEST_PAUSE_S
    ) -> None:
        self.paused_s = 0.0
        self.long_pause_at = -math.inf
        """When, on this loop's clock, the last pause of at least SHORTEST_PAUSE_S ended."""
        self._shortest_s, self._read_at = shortest_s, time.monotonic()
        super().__init__(selector)
        self._tick()

    def time(self) -> float:
        now = time.monotonic()
        gap_s, self._read_at = now - self._read_at, now
        if gap_s > self._shortest_s:
            idle_s = gap_s - (time.process_time() - self._cpu_s)
            if idle_s > self._shortest_s:
                self.paused_s += idle_s
            if idle_s > SHORTEST_PAUSE_S:
                self.long_pause_at = now - self.paused_s
        return now - self.paused_s

    def _tick(self) -> None:
        self._cpu_s: float = time.process_time()
        self.call_later(self._shortest_s / 2, self._tick)


def awake_time() -> float:
    """Like `time.monotonic()`, without this process's pauses."""
    return asyncio.get_running_loop().time()


def paused_s() -> float:
    """The total length of this process's pauses so far, in seconds."""
    (loop := asyncio.get_running_loop()).time()
    return loop.paused_s if isinstance(loop, PauseAwareLoop) else 0.0


def resumed_within(seconds: float) -> bool:
    """Whether a pause long enough to expire a gRPC timer ended within the last `seconds`."""
    loop = asyncio.get_running_loop()
    return isinstance(loop, PauseAwareLoop) and loop.time() - loop.long_pause_at < seconds
