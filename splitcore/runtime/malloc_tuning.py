"""Allocator settings that keep page faults out of measured time, within the host's memory.

By default, glibc maps and faults in each large tensor afresh, which can cost more than computing
it. torch's arm64 build allocates tensors with mimalloc instead, which only `ALLOCATOR_SETTINGS`
affect. With any other allocator, nothing here has any effect.
"""

import ctypes
import os
import platform
import resource
from pathlib import Path
from typing import Any

ALLOCATOR_SETTINGS = frozendict(
    GLIBC_TUNABLES="glibc.malloc.tcache_count=0", MIMALLOC_PURGE_DELAY="60000"
)
"""Environment variables. glibc reads its own when a process starts: small cached chunks between
large tensors would keep their memory from reuse. mimalloc reads its own when torch loads: by
default it gives freed pages back within a second, and here after a minute."""

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8
_KEEP_PER_DEVICE_BYTES, _KEEP_TOTAL_BYTES = 64 * 2**20, 2**30
"""Faulting memory in costs as much as computing on it, so working sets within either are kept."""
_MAX_HOST_FRACTION = 0.25
"""Working sets are released anyway if together they would exceed this fraction of host memory."""
_PIECE_BYTES = 2**20

_glibc: Any = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Have the allocator reuse freed memory instead of unmapping it. Call before importing
    torch."""
    for name, value in ALLOCATOR_SETTINGS.items():
        os.environ.setdefault(name, value)
    if _glibc:
        # Raising M_MMAP_THRESHOLD instead would backfire up to glibc 2.34, which refuses more than
        # 32 MiB and, once the trim threshold is set, maps every allocation above 128 KiB.
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        _glibc.mallopt(_M_ARENA_MAX, 1)
        _glibc.mallopt(_M_MXFAST, 0)


def return_freed_memory() -> None:
    """Return freed memory to the operating system, after a peak that will not recur."""
    if _glibc:
        _glibc.malloc_trim(0)


class WorkingSet:
    """A device's temporary memory. If large, it is released after a phase and prefaulted before the
    next, outside measured time."""

    def __init__(self, device_count: int) -> None:
        room = _MAX_HOST_FRACTION * os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
        kept = max(_KEEP_PER_DEVICE_BYTES, _KEEP_TOTAL_BYTES / device_count)
        self._limit_bytes = min(kept, room / device_count)
        self._idle_bytes, self._released_bytes = _resident_bytes(), 0

    def release(self) -> None:
        if (resident := _resident_bytes()) - self._idle_bytes > self._limit_bytes:
            return_freed_memory()
            self._idle_bytes = _resident_bytes()
            self._released_bytes += resident - self._idle_bytes

    def prefault(self) -> None:
        pieces = [b"\1" * _PIECE_BYTES for _ in range(self._released_bytes // _PIECE_BYTES)]
        self._released_bytes = 0
        del pieces


def _resident_bytes() -> int:
    """This process's resident memory, without mapped files such as the dataset."""
    if not _glibc:
        return 0
    resident, shared = map(int, Path("/proc/self/statm").read_bytes().split()[1:3])
    return (resident - shared) * resource.getpagesize()
