"""The parent of a local testbed's processes: `python -P -m splitbed.nursery FD DEVICES EDGES`.

It loads torch and pays its first-use costs once, then forks the services, which share those pages.
It never starts gRPC, which does not survive a fork. Where forking is unsafe, it spawns them.
"""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from splitcore import heap
from splitcore.process import run_service

_children: list[int] = []


def main(line: socket.socket, devices: int, edges: int, *, fork: bool) -> NoReturn:
    heap.keep_freed_memory()  # before any thread has an arena of its own
    _allow_many_connections()
    if fork and devices:
        _warm()
    start = _fork if fork else _spawn
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            start(_controller, theirs)
        address = ours.recv(64)
    with line:
        line.sendall(address)
    for role in ["edge"] * edges + ["device"] * devices if address else ():
        start(_worker, role, address.decode())

    os.read(0, 1)
    for child in _children:
        os.kill(child, signal.SIGKILL)
    for child in _children:
        os.waitpid(child, 0)
    _end_all()


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))


def _warm() -> None:
    gc.disable()
    # The first backward pass from a given gradient would import this, and sympy with it. Running
    # one here instead would start autograd's threads on a host with a GPU, and forbid forking.
    import torch.fx.experimental.symbolic_shapes  # noqa: F401

    import edge_server.edge
    import edge_server.service  # noqa: F401

    gc.freeze()  # or each child's collector would touch, and so copy, every page
    gc.enable()


def _fork(service: Callable[..., NoReturn], *arguments: Any) -> None:
    if child := os.fork():
        _children.append(child)
        return
    _serve(service, *arguments)


def _spawn(service: Callable[..., NoReturn], *arguments: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=(service, *arguments)
    )
    process.start()
    assert process.pid is not None
    _children.append(process.pid)


def _serve(service: Callable[..., NoReturn], *arguments: Any) -> NoReturn:
    def watch_launcher() -> None:
        """In case the nursery is killed along with it."""
        os.read(0, 1)
        threading.Event().wait(1)
        _end_all()

    threading.Thread(target=watch_launcher, daemon=True).start()
    service(*arguments)


def _end_all() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def _controller(line: socket.socket) -> NoReturn:
    from controller.service import serve

    def announce(port: int) -> None:
        with line:
            line.sendall(f"127.0.0.1:{port}".encode())

    run_service(serve("127.0.0.1:0", announce), logging.WARNING)


def _worker(role: str, controller: str) -> NoReturn:
    from device_agent.service import DeviceService
    from edge_server.service import EdgeService
    from splitcore.worker.service import Options

    service = DeviceService if role == "device" else EdgeService
    run_service(service(Options(controller)).serve(), logging.WARNING)


if __name__ == "__main__":
    descriptor, device_count, edge_count = map(int, sys.argv[1:])
    main(socket.socket(fileno=descriptor), device_count, edge_count, fork=sys.platform == "linux")
