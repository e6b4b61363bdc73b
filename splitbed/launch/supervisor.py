"""The parent of a local testbed's processes. It forks the services and injects faults into them.

local.py starts it as `python -P -m splitbed.launch.supervisor FD DEVICES EDGES`. FD is a socket to
the launcher, which carries the controller's address one way and faults the other. Standard input
is a pipe from the launcher; when it closes, the whole process group is killed.

A batch scheduler signals every process of a job. The services must then stay up while the launcher
saves the run. So a service obeys a stop signal only if the supervisor has not received one too.
"""

import logging
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from splitbed.launch import partition_fault
from splitcore.runtime import malloc_tuning
from splitcore.runtime.forkserver import ForkServer
from splitcore.runtime.process import run_service, stop_signals
lazy from controller.service import SHORTEST_PAUSE_S, serve
lazy from device_agent.service import DeviceService
lazy from edge_server.service import EdgeService
lazy from splitcore.worker.service import Options

_PRELOADED_MODULES = (
    "edge_server.edge",
    "edge_server.service",
    "device_agent.device",
    "device_agent.service",
    "numpy.ma",
    "numpy.random",
)
_SAME_SIGNAL_S = 2
"""A signal to the whole job reaches all its processes within this time."""


def main(launcher: socket.socket, devices: int, edges: int, *, fork: bool) -> NoReturn:
    malloc_tuning.keep_freed_memory()  # before any thread has an arena of its own
    job_signalled = _record_stop_signals()
    _raise_open_file_limit()
    server = ForkServer(spawn=not fork)
    if devices + edges:
        server.preload(*_PRELOADED_MODULES)
    start = partial(server.start, _run_child, job_signalled)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            start(_run_controller, theirs)
        address = ours.recv(64)
    launcher.sendall(address)
    if address:  # empty if the controller failed to start
        for role in ["edge"] * edges + ["device"] * devices:
            start(_run_worker, role, address.decode())
        while fault := _next_fault(launcher):
            kind, role, pid = fault.split()
            if server.is_running(int(pid)):
                _inject(server, kind, int(pid))
            elif kind in ("join", "return"):
                start(_run_worker, role, address.decode())
            launcher.sendall(b"done")
    server.kill(*server.children)
    _kill_process_group()


def _next_fault(launcher: socket.socket) -> str:
    """Wait for a message "KIND ROLE PID". Returns "" once the launcher has gone."""
    readable, _, _ = select.select([0, launcher.fileno()], [], [])
    return "" if 0 in readable else launcher.recv(256).decode()


def _inject(server: ForkServer, kind: str, pid: int) -> None:
    match kind:
        case "kill" | "leave":
            server.kill(pid)
        case "pause":
            os.kill(pid, signal.SIGSTOP)
        case "partition":
            os.kill(pid, partition_fault.START_SIGNAL)
            time.sleep(0.1)  # for the worker's signal handler to run
        case "return":
            os.kill(pid, signal.SIGCONT)
            os.kill(pid, partition_fault.END_SIGNAL)
        case _:
            raise ValueError(f"a {kind!r} fault cannot be injected into a running worker")


def _record_stop_signals() -> socket.socket:
    """Returns a socket that becomes readable once the supervisor has received a stop signal."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    supervisor = os.getpid()

    def record(*_: object) -> None:
        if os.getpid() == supervisor:
            with suppress(OSError):
                writer.send(b"!")

    for number in stop_signals():
        signal.signal(number, record)
    return reader


def _exit_if_signalled_alone(job_signalled: socket.socket) -> None:
    service = os.getpid()

    def decide() -> None:
        if not select.select([job_signalled], [], [], _SAME_SIGNAL_S)[0]:
            os._exit(0)

    def on_signal(*_: object) -> None:
        if os.getpid() != service:  # a process that the user's code has forked
            os._exit(0)
        threading.Thread(target=decide, daemon=True).start()

    for number in stop_signals():
        signal.signal(number, on_signal)


def _raise_open_file_limit() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 2**16), hard_limit))


def _run_child(
    job_signalled: socket.socket, service: Callable[..., NoReturn], *arguments: Any
) -> NoReturn:
    def watch_launcher() -> None:
        """Kill the group from here, in case the supervisor is killed along with the launcher."""
        os.read(0, 1)
        time.sleep(1)
        _kill_process_group()

    _exit_if_signalled_alone(job_signalled)
    threading.Thread(target=watch_launcher, daemon=True).start()
    service(*arguments)


def _kill_process_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def _run_controller(supervisor: socket.socket) -> NoReturn:
    def announce(port: int) -> None:
        with supervisor:
            supervisor.sendall(f"127.0.0.1:{port}".encode())

    run_service(
        serve("127.0.0.1:0", announce),
        logging.WARNING,
        signals=(),
        shortest_pause_s=SHORTEST_PAUSE_S,
    )


def _run_worker(role: str, controller: str) -> NoReturn:
    partition_fault.install_signal_handlers()
    service = DeviceService if role == "device" else EdgeService
    run_service(service(Options(controller)).serve(), logging.WARNING, signals=())


if __name__ == "__main__":
    descriptor, device_count, edge_count = map(int, sys.argv[1:])
    main(socket.socket(fileno=descriptor), device_count, edge_count, fork=sys.platform == "linux")
