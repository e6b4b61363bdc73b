"""Atomic file writes: another process sees either the whole new file or none of it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def replace(file: Path, content: bytes) -> None:
    temporary = file.with_name(f".{file.name}")
    try:
        temporary.write_bytes(content)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def write_once(file: Path, text: str, mode: int) -> None:
    """Create the file unless it exists. If several processes try at once, the first wins."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as temporary:
        print(text, end="", file=temporary, flush=True)
        os.chmod(temporary.name, mode)
        with suppress(FileExistsError):
            os.link(temporary.name, file)
