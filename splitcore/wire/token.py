"""The secret that a testbed's services and clients share. The first to need it creates it."""

import os
import secrets
import stat
from pathlib import Path

import platformdirs

from splitcore.errors import SplitbedError
from splitcore.runtime.atomic_write import write_once

VARIABLE = "SPLITBED_TOKEN"
FILE_VARIABLE = "SPLITBED_TOKEN_FILE"


def find_token() -> str:
    token = os.environ.get(VARIABLE, "").strip() or _read_or_create()
    if not (token and token.isascii() and token.isprintable()):
        raise SplitbedError(f"the token in {VARIABLE} or {_file()} must be one line of ASCII")
    return token


def _file() -> Path:
    return Path(os.environ.get(FILE_VARIABLE) or platformdirs.user_state_path("splitbed") / "token")


def _read_or_create() -> str:
    file = _file()
    try:
        if not file.exists():
            _create(file)
        return file.read_text(errors="replace").strip()
    except OSError as error:
        raise SplitbedError(
            f"cannot keep a token in {file} ({error.strerror}); set {VARIABLE} instead"
        ) from None


def _create(file: Path) -> None:
    """Services start in any order, so the file is created atomically and the first writer wins."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for_a_group = file.parent.stat().st_mode & stat.S_ISGID
    write_once(file, secrets.token_urlsafe(32), 0o640 if for_a_group else 0o600)
