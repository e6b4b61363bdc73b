"""A run folder's checkpoint: one ZIP file, which is replaced atomically."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from splitcore.errors import SplitbedError

NAME = "checkpoint.zip"


class CheckpointFile:
    """Reads the current checkpoint, and writes the next to a draft file until `commit`."""

    def __init__(self, folder: Path) -> None:
        self.path, self._draft = folder / NAME, folder / f".{NAME}"
        self._archive: zipfile.ZipFile | None = None
        self._entry: tuple[str, IO[bytes]] | None = None

    def facts(self) -> dict[str, Any] | None:
        """Check every file's CRC and return state.json, or None if there is no checkpoint."""
        if not self.path.exists():
            return None
        with self._reading() as archive:
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"its {broken} has changed")
            facts: dict[str, Any] = json.loads(archive.read("state.json"))
        return facts

    def files(self) -> Iterator[tuple[str, bytes]]:
        if self.path.exists():
            with self._reading() as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist())

    def add(self, name: str, data: bytes) -> None:
        """Append a chunk to the file `name` in the draft."""
        self._archive = self._archive or zipfile.ZipFile(self._draft, "w")
        if self._entry is None or self._entry[0] != name:
            self._close_entry()
            self._entry = name, self._archive.open(name, "w", force_zip64=True)
        self._entry[1].write(data)

    def commit(self) -> None:
        assert self._archive is not None
        self._close_entry()
        self._archive.close()
        self._archive = None
        with self._draft.open("rb") as file:
            os.fsync(file.fileno())
        self._draft.replace(self.path)

    def drop_draft(self) -> None:
        with suppress(OSError):
            self._close_entry()
        archive, self._archive = self._archive, None
        with suppress(OSError, ValueError):
            if archive is not None:
                archive.close()
        self._draft.unlink(missing_ok=True)

    def _close_entry(self) -> None:
        entry, self._entry = self._entry, None
        if entry is not None:
            entry[1].close()

    @contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise SplitbedError(
                f"{self.path} is damaged ({error}); without it the run can only start again"
            ) from None
