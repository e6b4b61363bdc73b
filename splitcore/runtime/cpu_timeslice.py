"""The Linux scheduler's time slice for this process's threads. No effect on other systems.

By default a waking thread preempts at once, and a slice lasts 1-2 ms. The realtime clock needs
that. On the virtual clock, preemption only evicts a step's data from the CPU caches.
"""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
"""The system call's number, as Python cannot set a slice. Kernels before 6.12 ignore the slice."""
_BATCH_SLICE_NS = 30_000_000


def set_batch_scheduling(enabled: bool) -> None:
    """Switch all threads, and so their future ones, to or from SCHED_BATCH with 30 ms slices.

    A thread with any other policy, which the user must have set, is left alone.
    """
    if sys.platform != "linux" or _SCHED_SETATTR is None:
        return
    policy, slice_ns = (os.SCHED_BATCH, _BATCH_SLICE_NS) if enabled else (os.SCHED_OTHER, 0)
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # the thread has ended
            if os.sched_getscheduler(thread) in (os.SCHED_OTHER, os.SCHED_BATCH):
                nice = os.getpriority(os.PRIO_PROCESS, thread)
                attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, slice_ns, 0, 0)
                ctypes.CDLL(None).syscall(_SCHED_SETATTR, thread, attributes, 0)
