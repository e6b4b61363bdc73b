"""How each service runs as a process: one event loop for I/O, and one thread for computing.

Computations run one at a time, each on one thread. So a step's thread CPU time is its whole cost,
torch's global random generator is safe to use, and the loop stays free to answer calls.
"""

import asyncio
import gc
import importlib
import logging
import multiprocessing
import os
import selectors
import signal
import sys
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from splitcore.errors import SplitbedError
from splitcore.runtime import malloc_tuning
from splitcore.runtime.output import ignore_write_errors
from splitcore.runtime.pauses import SHORTEST_PAUSE_S, PauseAwareLoop

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
"""Set before torch is imported. A thread's CPU clock would miss the time of helper threads."""

INLINE_S = 0.1
"""On the virtual clock, a step expected to take less than this may block the event loop."""

_compute_thread = ThreadPoolExecutor(1, "compute")
_pending: set[Future[Any]] = set()


async def compute[T](work: Callable[..., T], *arguments: Any, inline: bool = False) -> T:
    """Run `work(*arguments)` on the compute thread.

    With `inline`, it runs on the event loop instead, provided the compute thread is idle. Changing
    threads costs as much as computing a small block.
    """
    if inline and not _pending:
        return work(*arguments)
    _pending.add(future := _compute_thread.submit(work, *arguments))
    future.add_done_callback(_pending.discard)
    return await asyncio.wrap_future(future)


def _precise_loop(shortest_pause_s: float) -> asyncio.AbstractEventLoop:
    """A loop on select(). epoll rounds sleeps up to 1 ms, which would lengthen emulated steps."""
    return PauseAwareLoop(selectors.SelectSelector(), shortest_pause_s)


def preload(module: str) -> None:
    """Start importing a module that the first run will need, on the idle compute thread."""
    if module not in sys.modules:
        _compute_thread.submit(import_and_freeze, module)


def import_and_freeze(*modules: str) -> None:
    """Import modules, and exempt their objects from garbage collection.

    A collection over them would delay a timed step by 50 ms, and copy every page that a forked
    child shares with its parent.
    """
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def fork_for_user_code() -> None:
    """Have multiprocessing fork, on Linux, in a process that runs the user's code and is killed.

    Python's default, a fork server, cannot import the user's file for a DataLoader's workers. It
    also names each lock, such as a progress bar's, and warns of a leak when the process is killed.
    """
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)


def stop_signals() -> list[int]:
    """The signals that stop a run cleanly. An ignored SIGHUP, as under nohup, stays ignored."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def run_service(
    service: Coroutine[Any, Any, None],
    log_level: int = logging.INFO,
    *,
    signals: Collection[int] = (signal.SIGINT, signal.SIGTERM),
    shortest_pause_s: float = SHORTEST_PAUSE_S,
) -> NoReturn:
    """Set the process up, run `service` until it ends or one of `signals` arrives, and exit."""
    ignore_write_errors()
    os.environ.update(ONE_THREAD)
    malloc_tuning.keep_freed_memory()
    fork_for_user_code()
    gc.set_threshold(20_000)  # a round makes thousands of short-lived tuples, and few cycles
    sys.setswitchinterval(0.0005)  # the default lets a computation delay a timer by 5 ms
    logging.basicConfig(level=log_level, format="%(message)s")
    loop = _precise_loop(shortest_pause_s)
    asyncio.set_event_loop(loop)
    task, status = loop.create_task(service), 0
    for stop in signals:
        loop.add_signal_handler(stop, task.cancel)
    try:
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    except SplitbedError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 1
    # An ordinary exit would wait for the compute thread, however long its step is.
    sys.stdout.flush()
    os._exit(status)
