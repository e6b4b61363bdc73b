"""Writing files that other processes may be reading. They see all of one, or none of it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def replace(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{file.name}")
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_once(file: Path, text: str, mode: int) -> None:
    """Of several processes that try at once, the first wins."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        print(text, end="", file=draft, flush=True)
        os.chmod(draft.name, mode)
        with suppress(FileExistsError):
            os.link(draft.name, file)
