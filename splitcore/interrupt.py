"""A stretch of one task's work that another task may cut short, without cancelling the rest."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Interrupted(Exception):
    pass


class Interrupt:
    def __init__(self) -> None:
        self.fired = False
        self._timer: asyncio.Timeout | None = None

    def fire(self) -> None:
        """Raise Interrupted in the stretch that is running, and in any that starts later."""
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
