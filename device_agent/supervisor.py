"""`--count N`: the parent process that forks N devices and keeps them running.

A device that is stopped or killed is restarted. A device that exits with an error ends them all,
because the others would meet the same error.
"""

import os
import signal
import sys
import time
from dataclasses import replace
from typing import NoReturn

from device_agent.service import DeviceService
from splitcore.errors import SplitbedError
from splitcore.runtime.forkserver import ForkServer
from splitcore.runtime.process import run_service
from splitcore.wire import tls
from splitcore.wire.rpc import split_address
from splitcore.wire.token import find_token
from splitcore.worker.service import Options

MAX_DEVICES = 256

_RESTART_DELAY_S = 1


def supervise_devices(options: Options) -> NoReturn:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: os._exit(0))
    try:
        _check_options(options)
    except SplitbedError as error:
        sys.exit(f"error: {error}")
    server = ForkServer(die_with_parent=True)
    server.preload("device_agent.device")
    slots = {server.start(_run_device, options, slot): slot for slot in range(options.count)}
    while True:
        pid, exit_code = server.wait()
        if exit_code > 0:
            sys.exit(exit_code)
        time.sleep(_RESTART_DELAY_S)
        slot = slots.pop(pid)
        slots[server.start(_run_device, options, slot)] = slot


def _check_options(options: Options) -> None:
    """Check in the parent, so that an error is printed once and not by every device."""
    if sys.platform != "linux":
        raise SplitbedError("--count needs Linux; elsewhere, start each device by itself")
    if options.advertise:
        raise SplitbedError("--advertise names one device's address, so it cannot go with --count")
    find_token()
    for address in options.listen, options.controller:
        tls.check(split_address(address)[0])


def _run_device(options: Options, slot: int) -> NoReturn:
    """Slot 0 listens on the requested port, and so answers health checks. Others take any port."""
    listen = f"{split_address(options.listen)[0]}:0" if slot else options.listen
    run_service(DeviceService(replace(options, listen=listen, slot=slot)).serve())
