"""Running a coroutine on its own thread and event loop, while the caller handles signals."""

import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from splitcore.runtime.pauses import PauseAwareLoop
from splitcore.runtime.process import stop_signals

_WAKE_S = 0.1
"""A signal that lands on another thread is handled only when the main one next wakes."""


def run_on_loop_thread(work: Coroutine[Any, Any, None], on_signal: Callable[[int], None]) -> None:
    """`on_signal` is called on the work's loop with the number of each of `stop_signals()`."""
    loop = PauseAwareLoop()
    loop.set_exception_handler(_log_unless_from_grpc_poller)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(work)

    def forward(number: int, *_: object) -> None:
        with suppress(RuntimeError):  # the work has just ended, and its loop with it
            loop.call_soon_threadsafe(on_signal, number)

    with _handling_signals(forward), ThreadPoolExecutor(1, "launch") as thread:
        done = thread.submit(contextvars.copy_context().run, run)
        try:
            while not done.done():
                wait([done], _WAKE_S)
        except BaseException:  # from a handler of the caller's own, such as an alarm's
            forward(signal.SIGINT)
            raise
    done.result()


@contextmanager
def _handling_signals(handler: Callable[..., None]) -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    numbers = stop_signals() if on_main else ()
    originals = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, original in originals.items():
            signal.signal(number, signal.SIG_DFL if original is None else original)


def _log_unless_from_grpc_poller(loop: asyncio.AbstractEventLoop, event: dict[str, Any]) -> None:
    """gRPC has one poller for all event loops of a process, and it raises two harmless errors.

    Only one loop can read the byte that wakes them all. And a cancelled call of an earlier run can
    complete after that run's loop has closed.
    """
    error = event.get("exception")
    from_poller = "PollerCompletionQueue" in event["message"]
    if not (isinstance(error, BlockingIOError) or (from_poller and type(error) is RuntimeError)):
        loop.default_exception_handler(event)
