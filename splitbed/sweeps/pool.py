"""A pool of worker processes that never outlive this process.

multiprocessing's workers would run the user's script again, and would import the user's
`controller.py` instead of our package. These workers start from a new interpreter, each in its own
session, where Ctrl-C does not reach them.
"""

import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from splitcore.errors import SplitbedError
from splitcore.runtime.process import ONE_THREAD, fork_for_user_code

_WAKE_S = 0.2
"""The polling interval. A signal sent to another thread is handled when the main thread wakes."""
_parent: Connection


class Pool(ExitStack):
    """Runs picklable tasks in worker processes, which start on demand and are killed on exit."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[Connection] = []

    def call[T](self, task: Callable[[], T]) -> T:
        """Run one task in a worker, and return its result or raise its error."""
        ((_, outcome),) = self.outcomes({0: task}, 1)
        if isinstance(outcome, SplitbedError):
            raise outcome
        return outcome

    def outcomes[K: Hashable, T](
        self,
        tasks: Mapping[K, Callable[[], T]],
        at_once: int,
        on_progress: Callable[[Any], None] = lambda _: None,
        still_wanted: Callable[[K], bool] = lambda _: True,
    ) -> Iterator[tuple[K, T | SplitbedError]]:
        """Start tasks in order, `at_once` at a time, and yield (key, result or error) as each ends.

        `on_progress` receives the values that tasks pass to `report_progress`.
        """
        waiting, busy = deque(tasks), dict[Connection, K]()
        while waiting or busy:
            while waiting and len(busy) < at_once:
                if still_wanted(key := waiting.popleft()):
                    busy[connection := self._idle.pop() if self._idle else self._start()] = key
                    with suppress(OSError):  # recv() below reports a dead worker
                        connection.send(tasks[key])
            ready = wait(list(busy), _WAKE_S if busy else 0)
            for connection in [connection for connection in busy if connection in ready]:
                try:
                    ended, value = connection.recv()
                except EOFError, OSError:
                    yield busy.pop(connection), SplitbedError("its process died; is memory short?")
                    continue
                if ended:
                    self._idle.append(connection)
                    yield busy.pop(connection), value
                else:
                    on_progress(value)

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            program = f"from {__name__} import serve; serve({theirs.fileno()})"
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD,
                start_new_session=True,
            )
        self.enter_context(ours)
        self.enter_context(process)
        self.callback(process.kill)
        return ours


def report_progress(value: object) -> None:
    """Send a value from a running task to its pool's `on_progress`."""
    _parent.send((False, value))


def serve(descriptor: int) -> NoReturn:
    """A worker's main loop. It exits as soon as the parent's end of stdin closes."""
    global _parent

    def follow_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    fork_for_user_code()
    _parent = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            _parent.send((True, _outcome(_parent.recv())))
    os._exit(0)


def _outcome[T](task: Callable[[], T]) -> T | SplitbedError:
    try:
        return task()
    except (SplitbedError, OSError) as error:
        return SplitbedError(str(error))
