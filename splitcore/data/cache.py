"""Decoded datasets on disk. Nodes memory-map the arrays, so nodes on one host share memory.

    datasets-2/contents/HASH/        the arrays, stored once however many sources give them
    datasets-2/files/SOURCE/VERSION  a text file with the HASH that a version of some files gave
    datasets-2/runs/SOURCE/VERSION   the same, for one run's call of a data function

Only the root folder's mode controls access, so it also covers whatever was stored earlier.
"""

import dataclasses
import json
import shutil
import stat
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from splitcore.data.dataset import Dataset, Samples
from splitcore.runtime import atomic_write

_ARRAYS = "x_train", "y_train", "x_test", "y_test"
_IN_USE_S = 900
"""An entry opened this recently is kept, because its run's workers may not have opened it yet."""
_RUN_S = 7 * 86400
"""How long a data function's result is kept for workers that join the run late."""


def root() -> Path:
    """The cache folder, created if necessary and closed to other users.

    Under compose the parent has mode 2770 and the workers read the cache through its group.
    """
    folder = platformdirs.user_cache_path("splitbed")
    with suppress(OSError):  # a worker's cache may be read-only
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = 0o2750 if stat.S_IMODE(folder.parent.stat().st_mode) == 0o2770 else 0o700
        if stat.S_IMODE(folder.stat().st_mode) != mode:
            folder.chmod(mode)
    return folder


def entry(source: str, version: str, *, of_one_run: bool) -> Path:
    return root() / "datasets-2" / ("runs" if of_one_run else "files") / source[:24] / version[:24]


def open_entry(entry: Path) -> Dataset | None:
    try:
        name = entry.read_text()
    except OSError, ValueError:
        return None
    with suppress(OSError):
        entry.touch()
    return _open_contents(entry.parents[2] / "contents" / name)


def store(dataset: Dataset, entry: Path) -> Dataset:
    """Store a dataset, replacing older ones from its source. If writing fails, keep it in
    memory."""
    arrays = [np.ascontiguousarray(array) for array in dataset.arrays]
    digest = "-".join(f"{array.shape}{zlib.crc32(array.data):x}" for array in arrays)
    dataset = dataclasses.replace(dataset, digest=digest)
    folder = entry.parents[2] / "contents" / dataset.content_hash()[:32]
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        folder.parent.mkdir(exist_ok=True)
        with suppress(OSError):  # another process may be writing or removing the same files
            atomic_write.replace(entry, folder.name.encode())
            _remove_unused(entry)
        if _open_contents(folder) is None:
            _write_contents(dataset, folder)
    return _open_contents(folder) or dataset


def _open_contents(folder: Path) -> Dataset | None:
    try:
        facts = json.loads((folder / "facts.json").read_text())
        x, y, x_test, y_test = (np.asarray(np.load(folder / f"{n}.npy", "r")) for n in _ARRAYS)
    except OSError, ValueError, EOFError:
        return None
    names, notes = tuple(facts["class_names"]), tuple(facts["notes"])
    return Dataset(
        Samples(x, y), Samples(x_test, y_test), names, notes, facts["digest"], facts["draws_digest"]
    )


def _write_contents(dataset: Dataset, folder: Path) -> None:
    keys = "class_names", "notes", "digest", "draws_digest"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        for name, array in zip(_ARRAYS, dataset.arrays, strict=True):
            np.save(draft / name, np.ascontiguousarray(array))
        (draft / "facts.json").write_text(json.dumps({key: getattr(dataset, key) for key in keys}))
        draft.rename(folder)


def _remove_unused(newest: Path) -> None:
    """Remove superseded entries, contents that no entry names, and the previous layout's copies."""
    top, used = newest.parents[2], set()
    for file in [*top.glob("files/*/*"), *top.glob("runs/*/*")]:
        superseded = file.parent == newest.parent and _age_s(file) > _IN_USE_S
        if superseded or (file.parents[1].name == "runs" and _age_s(file) > _RUN_S):
            file.unlink()
        else:
            used.add(file.read_text(errors="replace"))
    for folder in [*top.glob("contents/*"), *top.parent.glob("datasets-1/*/*")]:
        if folder.name not in used and _age_s(folder) > _IN_USE_S:
            shutil.rmtree(folder, ignore_errors=True)


def _age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime
