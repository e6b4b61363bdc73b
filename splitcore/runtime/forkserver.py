"""The fork server: a parent loads torch once, then forks services that share its memory pages.

The parent must never start gRPC, which does not survive a fork.

multiprocessing's "fork" context does not serve here. It keeps two pipes open for each child, and
later children inherit them. With about 500 children, a worker's own descriptors would pass 1,023,
the limit of the select() call in its event loop. The "forkserver" context forks from a third
process, so the services would not be children that their supervisor can wait for or end with it.
"""

import ctypes
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from splitcore.runtime import malloc_tuning
from splitcore.runtime.process import ONE_THREAD, import_and_freeze

_PR_SET_PDEATHSIG = 1


class ForkServer:
    """Starts services as children of this process, and tracks the pids that are not yet reaped.

    With `spawn`, for systems where forking is unsafe, each child is a new interpreter.
    With `die_with_parent`, Linux kills the forked children when this process ends.
    """

    def __init__(self, *, spawn: bool = False, die_with_parent: bool = False) -> None:
        self.children: list[int] = []
        self._spawn, self._die_with_parent = spawn, die_with_parent

    def preload(self, *modules: str) -> None:
        """Import modules for the children to share. Spawned children could not, so skip it then."""
        if not self._spawn:
            os.environ.update(ONE_THREAD)
            malloc_tuning.keep_freed_memory()
            import_and_freeze(*modules)

    def start(self, service: Callable[..., NoReturn], *arguments: Any) -> int:
        """Run `service(*arguments)` in a new child, and return its pid."""
        if self._spawn:
            process = multiprocessing.get_context("spawn").Process(target=service, args=arguments)
            process.start()
            assert process.pid is not None
            pid = process.pid
        else:
            pid = self._fork(service, *arguments)
        self.children.append(pid)
        return pid

    def is_running(self, pid: int) -> bool:
        """Whether `pid` is a child that has not exited. A child that has exited is reaped."""
        if pid in self.children and os.waitpid(pid, os.WNOHANG)[0]:
            self.children.remove(pid)
        return pid in self.children

    def wait(self) -> tuple[int, int]:
        """Wait for a child to end. Returns its pid and exit code, which is -N for signal N."""
        while True:
            pid, status = os.wait()
            if pid in self.children:  # as a container's first process, this also reaps orphans
                self.children.remove(pid)
                return pid, os.waitstatus_to_exitcode(status)

    def kill(self, *pids: int) -> None:
        """Kill these children and reap them."""
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)
            self.children.remove(pid)

    def _fork(self, service: Callable[..., NoReturn], *arguments: Any) -> int:
        parent = os.getpid()
        if pid := os.fork():
            return pid
        try:
            if self._die_with_parent:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                if os.getppid() != parent:  # the parent ended before the call took effect
                    os._exit(1)
            service(*arguments)
        except Exception:
            traceback.print_exc()
        os._exit(1)
