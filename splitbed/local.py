"""A testbed of local processes, for one run. None of them outlives this process.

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
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from splitcore.errors import SplitbedError
from splitcore.process import ONE_THREAD
from splitcore.scenario import Scenario
from splitcore.wire import token
from splitcore.wire.rpc import Peer

MAX_WORKERS = 1000
START_S = 300


@asynccontextmanager
async def local_testbed(scenario: Scenario) -> AsyncIterator[Peer]:
    live = scenario.clock != "simulated"
    devices, edges = (scenario.device_count, scenario.edges.count) if live else (0, 0)
    if devices + edges > MAX_WORKERS:
        raise SplitbedError(
            f"a local run starts at most {MAX_WORKERS:,} devices and edges, not "
            f"{devices + edges:,}; set clock: simulated"
        )
    secret = secrets.token_urlsafe(32)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            arguments = map(str, (theirs.fileno(), devices, edges))
            nursery = subprocess.Popen(
                [sys.executable, "-P", "-m", "splitbed.nursery", *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD | {token.VARIABLE: secret},
                start_new_session=True,
            )
        try:
            controller = Peer(await _announced_address(ours), secret)
            try:
                yield controller
            finally:
                await controller.close()
        finally:
            _end(nursery)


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
