"""Cutting a local worker off with no privilege: the kernel drops whatever comes to its sockets.

The process lives on and hears nothing, not even a refusal, as behind a broken cable. Linux only.
"""

import ctypes
import os
import signal
import socket
import struct
import threading
from contextlib import suppress

CUT, MEND = signal.SIGUSR1, signal.SIGUSR2

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
_KEEP_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
"""Classic BPF's `ret #0`."""
_AGAIN_S = 0.02
"""Sockets that are opened meanwhile are caught this soon."""


def install_signal_handlers() -> None:
    mended = threading.Event()

    def cut(*_: object) -> None:
        mended.clear()
        threading.Thread(target=_keep_dark, args=(mended,), daemon=True).start()

    signal.signal(CUT, cut)
    signal.signal(MEND, lambda *_: mended.set())


def _keep_dark(mended: threading.Event) -> None:
    program = struct.pack("HP", 1, ctypes.addressof(_KEEP_NOTHING))
    _set_on_every_socket(_SO_ATTACH_FILTER, program)
    while not mended.wait(_AGAIN_S):
        _set_on_every_socket(_SO_ATTACH_FILTER, program)
    _set_on_every_socket(_SO_DETACH_FILTER, struct.pack("i", 0))


def _set_on_every_socket(option: int, value: bytes) -> None:
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            each = socket.socket(fileno=int(descriptor))
            try:
                if each.family in (socket.AF_INET, socket.AF_INET6):
                    each.setsockopt(socket.SOL_SOCKET, option, value)
            finally:
                each.detach()
