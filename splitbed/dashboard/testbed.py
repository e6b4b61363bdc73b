"""A standing testbed's latest run, whoever started it, as a source for the dashboard."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from pydantic_core import from_json

from splitbed.launch.attach import WAIT_S, attached
from splitbed.report.history import Recorder
from splitbed.report.live import Snapshot
from splitbed.results.reader import Record
from splitcore.errors import SplitbedError
from splitcore.wire import rpc
from splitcore.wire.rpc import ConnectionLost, Peer
from splitcore.wire.v1.controller_pb2 import Recent, Seen


class Testbed:
    """Fetches the latest run's records from a controller on demand. Use one thread at a time."""

    def __init__(self, controller: Peer, run: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        self._controller, self._run = controller, run
        self._seen, self._notice = Seen(), ""
        self._recorder: Recorder | None = None
        self._summary: Record = {}

    def snapshot(self) -> Snapshot:
        try:
            self._run(self._catch_up())
        except ConnectionLost, TimeoutError:
            self._notice = "the controller does not answer"
        except SplitbedError as error:
            self._notice = str(error)
        history = self._recorder.history(self._summary) if self._recorder else None
        return Snapshot(self._seen.run, history, self._notice)

    async def ask(self) -> Recent:
        recent: Recent = await self._controller.call(rpc.CONTROLLER, "Watch", self._seen)
        return recent

    async def _catch_up(self) -> None:
        async with asyncio.timeout(WAIT_S):
            self._apply(recent := await self.ask())
            while recent.more:
                self._apply(recent := await self.ask())

    def _apply(self, recent: Recent) -> None:
        if recent.seen.run != self._seen.run:
            self._recorder = None
        if recent.HasField("started"):
            scenario = json.loads(recent.started.scenario_json)
            self._recorder = Recorder("The testbed's latest run", scenario, whole_steps=0)
            self._summary = json.loads(recent.started.facts_json)
        if self._recorder:
            for line in recent.rounds_json:
                self._recorder.add(from_json(line))
        if recent.HasField("ended"):
            self._summary |= {"status": recent.ended.status, "error": recent.ended.error}
            self._summary |= json.loads(recent.ended.scores_json or "{}")
        self._seen, self._notice = recent.seen, recent.notice


@contextmanager
def testbed_at(address: str) -> Iterator[Testbed]:
    """Connect to a controller. The event loop has its own thread, and runs only during requests."""
    runner, stack = asyncio.Runner(), AsyncExitStack()
    with ThreadPoolExecutor(1, "watch") as thread:

        def run[T](work: Coroutine[Any, Any, T]) -> T:
            return thread.submit(runner.run, work).result()

        try:
            testbed = Testbed(run(stack.enter_async_context(attached(address))), run)
            run(asyncio.wait_for(testbed.ask(), WAIT_S))  # a wrong token is refused here
            yield testbed
        except ConnectionLost, TimeoutError:
            raise SplitbedError(f"the controller at {address} went away") from None
        finally:
            run(stack.aclose())
            thread.submit(runner.close)
