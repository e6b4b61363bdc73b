"""A testbed of local processes. None of them outlives this process.

supervisor.py starts them, in a process group of their own. Its standard input is a pipe from this
process. However this process ends, the pipe closes and the group is killed.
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
    counts: tuple[int, int]
    """The numbers of devices and edges."""
    supervisor: subprocess.Popen[bytes]
    connection: socket.socket
    address: str
    secret: str

    def inject(self, fault: Fault) -> None:
        """Have the supervisor inject a fault. It signals only its own children."""
        if fault.kind == "partition" and sys.platform != "linux":
            raise SplitbedError("local processes can be cut off only on Linux; use compose")
        self.connection.settimeout(START_S)
        self.connection.sendall(f"{fault.kind} {fault.node.partition('-')[0]} {fault.pid}".encode())
        if not self.connection.recv(64):
            raise SplitbedError("the local testbed has gone")

    def end(self) -> None:
        _end_supervisor(self.supervisor)
        self.connection.close()


_keep_warm = ContextVar("keeping", default=False)
_kept: list[_Testbed] = []


@contextmanager
def reusing_testbed() -> Iterator[None]:
    """Inside this block, a run leaves its testbed up for the next run with the same node counts.

    An error ends the testbed. This is for a process that only makes runs, one after another.
    """
    before = _keep_warm.set(True)
    try:
        yield
    except BaseException:
        end_reused_testbed()
        raise
    finally:
        _keep_warm.reset(before)


def end_reused_testbed() -> None:
    """End the testbed that `reusing_testbed` has left up, if any."""
    while _kept:
        _kept.pop().end()


@asynccontextmanager
async def local_testbed(
    scenario: Scenario, workers: tuple[int, int]
) -> AsyncIterator[tuple[Peer, Callable[[Fault], None]]]:
    """Start `workers` = (devices, edges). Yields the controller and a function to inject faults."""
    counts = workers if scenario.clock != "simulated" else (0, 0)
    if sum(counts) > MAX_WORKERS:
        raise SplitbedError(
            f"a local run starts at most {MAX_WORKERS:,} devices and edges, not "
            f"{sum(counts):,}; set clock: simulated"
        )
    if _kept and _kept[0].counts != counts:
        end_reused_testbed()
    testbed = _kept.pop() if _kept else await _start(counts)
    try:
        controller = Peer(testbed.address, testbed.secret)
        try:
            yield controller, testbed.inject
        finally:
            await controller.close()
    finally:
        if _keep_warm.get() and not scenario.faults:
            _kept.append(testbed)
        else:
            testbed.end()


async def _start(counts: tuple[int, int]) -> _Testbed:
    secret = secrets.token_urlsafe(32)
    ours, theirs = socket.socketpair()
    with theirs:
        supervisor = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "splitbed.launch.supervisor",
                *map(str, (theirs.fileno(), *counts)),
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
    testbed = _Testbed(counts, supervisor, ours, "", secret)
    try:
        return testbed._replace(address=await _announced_address(ours))
    except BaseException:
        testbed.end()
        raise


async def _announced_address(connection: socket.socket) -> str:
    connection.setblocking(False)
    with suppress(TimeoutError):
        reading = asyncio.get_running_loop().sock_recv(connection, 64)
        if address := await asyncio.wait_for(reading, START_S):
            return address.decode()
    raise SplitbedError("the local testbed did not start")


def _end_supervisor(supervisor: subprocess.Popen[bytes]) -> None:
    """Let the supervisor kill and reap its children. After 2 s, as in start-up, kill the group."""
    assert supervisor.stdin is not None
    supervisor.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        supervisor.wait(2)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(supervisor.pid, signal.SIGKILL)
    supervisor.wait()
