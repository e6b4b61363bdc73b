"""The parent of a local testbed's processes.

It is started as `python -P -m splitbed.launch.forkserver FD DEVICES EDGES`.

It loads torch and pays its first-use costs once, then forks the services, which share those pages.
It never starts gRPC, which does not survive a fork. Where forking is unsafe, it spawns them.

A batch scheduler signals every process of a job. The services must then stay up while the launcher
saves the run. So a service obeys a stop signal only if the nursery has not had one too.
"""

import logging
import multiprocessing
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
from splitcore.runtime.process import run_service, stop_signals, warm_for_forking
lazy from controller.service import SHORTEST_PAUSE_S, serve
lazy from device_agent.service import DeviceService
lazy from edge_server.service import EdgeService
lazy from splitcore.worker.service import Options

_SHARED = (
    "edge_server.edge",
    "edge_server.service",
    "device_agent.device",
    "device_agent.service",
    "numpy.ma",
    "numpy.random",
)
_SIGNALS = {
    "kill": [signal.SIGKILL],
    "leave": [signal.SIGKILL],
    "pause": [signal.SIGSTOP],
    "partition": [partition_fault.CUT],
    "return": [signal.SIGCONT, partition_fault.MEND],
}
_SAME_SIGNAL_S = 2
"""A signal to the whole job reaches all its processes within this time."""

_children: list[int] = []


def main(line: socket.socket, devices: int, edges: int, *, fork: bool) -> NoReturn:
    malloc_tuning.keep_freed_memory()  # before any thread has an arena of its own
    job_signalled = _note_stop_signals()
    _allow_many_connections()
    if fork and devices + edges:
        warm_for_forking(*_SHARED)
    start = partial(_fork if fork else _spawn, job_signalled)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            start(_controller, theirs)
        address = ours.recv(64)
    line.sendall(address)
    for role in ["edge"] * edges + ["device"] * devices if address else ():
        start(_worker, role, address.decode())

    # The launcher's faults come a line at a time, until its pipe closes.
    while (
        address
        and 0 not in select.select([0, line.fileno()], [], [])[0]
        and (order := line.recv(256))
    ):
        kind, role, pid = order.decode().split()
        if int(pid) in _children and os.waitpid(int(pid), os.WNOHANG)[0]:
            _children.remove(int(pid))
        if int(pid) in _children:
            _inject(kind, int(pid))
        elif kind in ("join", "return"):
            start(_worker, role, address.decode())
        line.sendall(b"done")
    for child in _children:
        os.kill(child, signal.SIGKILL)
    for child in _children:
        os.waitpid(child, 0)
    _end_all()


def _note_stop_signals() -> socket.socket:
    """Returns a socket that becomes readable once this process has had one."""
    readable, written = socket.socketpair()
    written.setblocking(False)
    nursery = os.getpid()

    def note(*_: object) -> None:
        if os.getpid() == nursery:
            with suppress(OSError):
                written.send(b"!")

    for number in stop_signals():
        signal.signal(number, note)
    return readable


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


def _inject(kind: str, child: int) -> None:
    for number in _SIGNALS[kind]:
        os.kill(child, number)
    if kind in ("kill", "leave"):
        os.waitpid(child, 0)
        _children.remove(child)
    elif kind == "partition":
        time.sleep(0.1)  # for its handler to run


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))


def _fork(job_signalled: socket.socket, service: Callable[..., NoReturn], *arguments: Any) -> None:
    if child := os.fork():
        _children.append(child)
        return
    _serve(job_signalled, service, *arguments)


def _spawn(job_signalled: socket.socket, service: Callable[..., NoReturn], *arguments: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=(job_signalled, service, *arguments)
    )
    process.start()
    assert process.pid is not None
    _children.append(process.pid)


def _serve(
    job_signalled: socket.socket, service: Callable[..., NoReturn], *arguments: Any
) -> NoReturn:
    def watch_launcher() -> None:
        """In case the nursery is killed along with it."""
        os.read(0, 1)
        threading.Event().wait(1)
        _end_all()

    _exit_if_signalled_alone(job_signalled)
    threading.Thread(target=watch_launcher, daemon=True).start()
    service(*arguments)


def _end_all() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def _controller(line: socket.socket) -> NoReturn:
    def announce(port: int) -> None:
        with line:
            line.sendall(f"127.0.0.1:{port}".encode())

    run_service(
        serve("127.0.0.1:0", announce),
        logging.WARNING,
        signals=(),
        shortest_pause_s=SHORTEST_PAUSE_S,
    )


def _worker(role: str, controller: str) -> NoReturn:
    partition_fault.obey_signals()
    service = DeviceService if role == "device" else EdgeService
    run_service(service(Options(controller)).serve(), logging.WARNING, signals=())


if __name__ == "__main__":
    descriptor, device_count, edge_count = map(int, sys.argv[1:])
    main(socket.socket(fileno=descriptor), device_count, edge_count, fork=sys.platform == "linux")
