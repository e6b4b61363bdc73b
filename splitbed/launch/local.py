"""A testbed of local processes. None of them outlives this process.

They are started by a nursery, in a process group of their own. Its standard input is a pipe from
here, and whichever way this process ends, the pipe closes and the group is killed.
"""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.runtime import malloc_tuning
from splitcore.runtime.process import ONE_THREAD
from splitcore.wire import token
from splitcore.wire.rpc import Peer
from splitcore.wire.v1.controller_pb2 import Fault

MAX_WORKERS = 1000
START_S = 300


class _Testbed(NamedTuple):
    fleet: tuple[int, int]
    """How many devices and edges."""
    nursery: subprocess.Popen[bytes]
    line: socket.socket
    address: str
    secret: str

    def inject(self, fault: Fault) -> None:
        """The nursery does it, to none but its own children."""
        if fault.kind == "partition" and sys.platform != "linux":
            raise SplitbedError("local processes can be cut off only on Linux; use compose")
        self.line.settimeout(START_S)
        self.line.sendall(f"{fault.kind} {fault.node.partition('-')[0]} {fault.pid}".encode())
        if not self.line.recv(64):
            raise SplitbedError("the local testbed has gone")

    def end(self) -> None:
        _end(self.nursery)
        self.line.close()


_keeping = ContextVar("keeping", default=False)
_kept: list[_Testbed] = []


@contextmanager
def keeping_warm() -> Iterator[None]:
    """A run in here leaves its testbed up, for the next one that fits it, unless there is an error.

    It is for a process that does nothing but make runs, one after another.
    """
    before = _keeping.set(True)
    try:
        yield
    except BaseException:
        drop_kept()
        raise
    finally:
        _keeping.reset(before)


def drop_kept() -> None:
    while _kept:
        _kept.pop().end()


@asynccontextmanager
async def local_testbed(
    scenario: Scenario, workers: tuple[int, int]
) -> AsyncIterator[tuple[Peer, Callable[[Fault], None]]]:
    """Its controller, with so many devices and edges, and the way to do faults to them."""
    fleet = workers if scenario.clock != "simulated" else (0, 0)
    if sum(fleet) > MAX_WORKERS:
        raise SplitbedError(
            f"a local run starts at most {MAX_WORKERS:,} devices and edges, not "
            f"{sum(fleet):,}; set clock: simulated"
        )
    if _kept and _kept[0].fleet != fleet:
        drop_kept()
    testbed = _kept.pop() if _kept else await _start(fleet)
    try:
        controller = Peer(testbed.address, testbed.secret)
        try:
            yield controller, testbed.inject
        finally:
            await controller.close()
    finally:
        if _keeping.get() and not scenario.faults:
            _kept.append(testbed)
        else:
            testbed.end()


async def _start(fleet: tuple[int, int]) -> _Testbed:
    secret = secrets.token_urlsafe(32)
    ours, theirs = socket.socketpair()
    with theirs:
        nursery = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "splitbed.launch.supervisor",
                *map(str, (theirs.fileno(), *fleet)),
            ],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env={
                **malloc_tuning.ALLOCATOR_SETTINGS,
                **os.environ,
                **ONE_THREAD,
                token.VARIABLE: secret,
            },
            start_new_session=True,
        )
    testbed = _Testbed(fleet, nursery, ours, "", secret)
    try:
        return testbed._replace(address=await _announced_address(ours))
    except BaseException:
        testbed.end()
        raise


async def _announced_address(line: socket.socket) -> str:
    line.setblocking(False)
    with suppress(TimeoutError):
        reading = asyncio.get_running_loop().sock_recv(line, 64)
        if address := await asyncio.wait_for(reading, START_S):
            return address.decode()
    raise SplitbedError("the local testbed did not start")


def _end(nursery: subprocess.Popen[bytes]) -> None:
    """Let the nursery kill and reap its children. If it is still warming up, kill them all."""
    assert nursery.stdin is not None
    nursery.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        nursery.wait(2)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(nursery.pid, signal.SIGKILL)
    nursery.wait()
