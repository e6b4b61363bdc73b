"""Keeping page faults out of measured time, without keeping more memory than a host has.

Left alone, glibc maps and faults in each large tensor afresh, which can cost more than its work.
torch's arm64 build takes its tensors from mimalloc instead, which only `ALLOCATOR_SETTINGS` reach.
With any other allocator nothing here has any effect.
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
_KEPT_BY_EACH_BYTES, _KEPT_BY_ALL_BYTES = 64 * 2**20, 2**30
"""Faulting memory in costs as much as computing on it, so a working set within either is kept..."""
_MOST_OF_THE_HOST = 0.25
"""...unless those of the whole fleet would take more of the host's memory than this."""
_PIECE_BYTES = 2**20

_glibc: Any = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Call this before torch loads."""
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
    """After a peak that will not come again."""
    if _glibc:
        _glibc.malloc_trim(0)


class WorkingSet:
    """A large working set, given back to the host between spells of work and faulted in before."""

    def __init__(self, fleet_size: int) -> None:
        room = _MOST_OF_THE_HOST * os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
        kept = max(_KEPT_BY_EACH_BYTES, _KEPT_BY_ALL_BYTES / fleet_size)
        self._most_bytes = min(kept, room / fleet_size)
        self._resting_bytes, self._lent_bytes = _resident_bytes(), 0

    def release(self) -> None:
        if (held := _resident_bytes()) - self._resting_bytes > self._most_bytes:
            return_freed_memory()
            self._resting_bytes = _resident_bytes()
            self._lent_bytes += held - self._resting_bytes

    def prefault(self) -> None:
        pieces = [b"\1" * _PIECE_BYTES for _ in range(self._lent_bytes // _PIECE_BYTES)]
        self._lent_bytes = 0
        del pieces


def _resident_bytes() -> int:
    """Without mapped files, such as the dataset."""
    if not _glibc:
        return 0
    resident, shared = map(int, Path("/proc/self/statm").read_bytes().split()[1:3])
    return (resident - shared) * resource.getpagesize()
