"""The partition fault for a local worker: a socket filter drops all its incoming packets.

The process keeps running and receives nothing, not even a reset, as with a broken cable. This needs
no privilege, and works only on Linux.
"""

import ctypes
import os
import signal
import socket
import struct
import threading
from contextlib import suppress

START_SIGNAL, END_SIGNAL = signal.SIGUSR1, signal.SIGUSR2

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
"""Classic BPF's `ret #0`."""
_REPEAT_S = 0.02
"""The filter is attached again at this interval, to cover newly opened sockets."""


def install_signal_handlers() -> None:
    """Have the signal START_SIGNAL start the partition, and END_SIGNAL end it."""
    mended = threading.Event()

    def cut(*_: object) -> None:
        mended.clear()
        threading.Thread(target=_drop_packets_until, args=(mended,), daemon=True).start()

    signal.signal(START_SIGNAL, cut)
    signal.signal(END_SIGNAL, lambda *_: mended.set())


def _drop_packets_until(mended: threading.Event) -> None:
    program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
    _set_on_every_socket(_SO_ATTACH_FILTER, program)
    while not mended.wait(_REPEAT_S):
        _set_on_every_socket(_SO_ATTACH_FILTER, program)
    _set_on_every_socket(_SO_DETACH_FILTER, struct.pack("i", 0))


def _set_on_every_socket(option: int, value: bytes) -> None:
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            borrowed = socket.socket(fileno=int(descriptor))
            try:
                if borrowed.family in (socket.AF_INET, socket.AF_INET6):
                    borrowed.setsockopt(socket.SOL_SOCKET, option, value)
            finally:
                borrowed.detach()
