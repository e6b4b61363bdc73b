"""How long Linux lets this process's threads keep a core. Elsewhere nothing here has any effect.

By default a thread that wakes takes the core at once, and each has it for a millisecond or two.
A stopwatch needs that. Where none is running, it only cools the caches in the middle of steps.
"""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
"""Python has no call that sets a slice. Kernels before 6.12 take only the policy from this one."""
_LONG_TURN_NS = 30_000_000


def set_batch_scheduling(wanted: bool) -> None:
    """For every thread, and so for those that they start. A policy of the user's own is kept."""
    if sys.platform != "linux" or _SCHED_SETATTR is None:
        return
    policy, slice_ns = (os.SCHED_BATCH, _LONG_TURN_NS) if wanted else (os.SCHED_OTHER, 0)
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # it has ended
            if os.sched_getscheduler(thread) in (os.SCHED_OTHER, os.SCHED_BATCH):
                nice = os.getpriority(os.PRIO_PROCESS, thread)
                attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, slice_ns, 0, 0)
                ctypes.CDLL(None).syscall(_SCHED_SETATTR, thread, attributes, 0)
