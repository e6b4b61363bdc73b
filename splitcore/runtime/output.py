"""Standard streams whose reader may go away: a closed pipe, or a terminal that has hung up."""

import io
import os
import sys
from contextlib import suppress
from typing import Any


class _LossyFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def ignore_write_errors() -> None:
    """Ignore write errors on stdout and stderr, so that a user's `print` cannot fail a step."""
    for name in "stdout", "stderr":
        if (old := getattr(sys, name)) is not None:
            file = io.BufferedWriter(_LossyFile(old.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(file, old.encoding, old.errors, None, True))


def discard_stdout() -> None:
    """Send all later output, and whatever is still buffered, to the null device."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())
