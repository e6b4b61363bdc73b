"""Locks an output folder that a command may fill over several invocations."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splitcore.errors import SplitbedError


@contextmanager
def lock_folder(folder: Path, mark_name: str, purpose: str = "") -> Iterator[None]:
    """Lock `folder`, which must be new, empty, or hold a file `mark_name` containing `purpose`."""
    mark = folder / mark_name
    ours = mark.is_file() and mark.read_text() == purpose
    if folder.exists() and not ours and (folder.is_file() or os.listdir(folder)):
        raise SplitbedError(f"{folder} holds something else; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    with mark.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SplitbedError(f"another command is writing {folder}") from None
        file.write("" if ours else purpose)
        file.flush()
        yield
