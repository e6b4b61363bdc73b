"""Many devices from one command: a parent loads torch once, and forks devices that share its pages.

The parent never starts gRPC, which does not survive a fork. It replaces a device that is stopped.
One that fails has met something that the others would too, so they all end with it.
"""

import ctypes
import os
import signal
import sys
import time
import traceback
from dataclasses import replace
from typing import NoReturn

from device_agent.service import DeviceService
from splitcore.errors import SplitbedError
from splitcore.runtime.process import run_service, warm_for_forking
from splitcore.wire import tls
from splitcore.wire.rpc import split_address
from splitcore.wire.token import find_token
from splitcore.worker.service import Options

MOST = 256

_REST_S = 1
_PR_SET_PDEATHSIG = 1


def host_many(options: Options) -> NoReturn:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: os._exit(0))
    try:
        _check(options)
    except SplitbedError as error:
        sys.exit(f"error: {error}")
    warm_for_forking("device_agent.device")
    places = {_fork(options, place): place for place in range(options.count)}
    while True:
        child, status = os.wait()
        if child not in places:  # an orphan, where this is a container's first process
            continue
        if code := max(os.waitstatus_to_exitcode(status), 0):
            sys.exit(code)
        time.sleep(_REST_S)
        place = places.pop(child)
        places[_fork(options, place)] = place


def _check(options: Options) -> None:
    """What every device would otherwise complain of, each in a line of its own."""
    if sys.platform != "linux":
        raise SplitbedError("--count needs Linux; elsewhere, start each device by itself")
    if options.advertise:
        raise SplitbedError("--advertise names one device's address, so it cannot go with --count")
    find_token()
    for address in options.listen, options.controller:
        tls.check(split_address(address)[0])


def _fork(options: Options, place: int) -> int:
    """The first device has the port that was asked for, and so answers health checks."""
    parent = os.getpid()
    if child := os.fork():
        return child
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            listen = f"{split_address(options.listen)[0]}:0" if place else options.listen
            run_service(DeviceService(replace(options, listen=listen, place=place)).serve())
    except Exception:
        traceback.print_exc()
    os._exit(1)
