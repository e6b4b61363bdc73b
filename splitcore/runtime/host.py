"""Facts about the machine that this process runs on."""

import os
import platform
import re
import socket
from pathlib import Path


def machine() -> str:
    """An id that is equal for all processes on one machine, even in different containers."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def processor_name() -> str:
    """The CPU's architecture and model, as far as the system reports them."""
    file = Path("/proc/cpuinfo")
    text = file.read_text() if file.exists() else ""
    lines = re.findall(r"^(?:model|model name|cpu family|CPU part)\s*: (.*)", text, re.M)
    return " ".join(dict.fromkeys([platform.machine(), *lines]))


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
