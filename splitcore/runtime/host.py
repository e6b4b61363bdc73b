"""The machine under this process."""

import os
import platform
import re
import socket
from pathlib import Path


def machine() -> str:
    """A name that processes sharing the same processors agree on, across containers too."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def processor_name() -> str:
    """Its model, as far as the system tells it."""
    file = Path("/proc/cpuinfo")
    text = file.read_text() if file.exists() else ""
    lines = re.findall(r"^(?:model|model name|cpu family|CPU part)\s*: (.*)", text, re.M)
    return " ".join(dict.fromkeys([platform.machine(), *lines]))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
