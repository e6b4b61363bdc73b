"""Interrupting one block of an asyncio task from another task, without cancelling the whole
task."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any


class Interrupted(Exception):
    """Raised from an `Interrupt.allowed()` block when the interrupt fires."""


async def gather_or_cancel(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run coroutines concurrently. The first to fail cancels the rest, and its error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in work:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class Interrupt:
    """A one-time signal: `fire()` ends the code inside `async with interrupt.allowed()`."""

    def __init__(self) -> None:
        self.fired = False
        self._timer: asyncio.Timeout | None = None

    def fire(self) -> None:
        """Raise Interrupted in the `allowed()` block that is running, and in any that starts
        later."""
        if not self.fired and self._timer is not None:
            self._timer.reschedule(0)
        self.fired = True

    @asynccontextmanager
    async def allowed(self) -> AsyncIterator[None]:
        if self.fired:
            raise Interrupted
        try:
            async with asyncio.timeout(None) as self._timer:
                yield
        except TimeoutError:
            if self.fired:
                raise Interrupted from None
            raise
        finally:
            self._timer = None
