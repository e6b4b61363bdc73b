"""Decoded datasets on disk. Nodes map the arrays, so those of one host share their pages."""

import dataclasses
import json
import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from splitcore.data.dataset import Dataset, Samples

_ARRAYS = "x_train", "y_train", "x_test", "y_test"
_IN_USE_S = 900
"""A run that has just opened an entry may have workers that are yet to."""


def root() -> Path:
    return platformdirs.user_cache_path("splitbed")


def entry(source: str, version: str) -> Path:
    return root() / "datasets-1" / source[:24] / version[:24]


def open_entry(folder: Path) -> Dataset | None:
    try:
        facts = json.loads((folder / "facts.json").read_text())
        x, y, x_test, y_test = (np.asarray(np.load(folder / f"{n}.npy", "r")) for n in _ARRAYS)
    except OSError, ValueError, EOFError:
        return None
    with suppress(OSError):
        folder.touch()
    names, notes = tuple(facts["class_names"]), tuple(facts["notes"])
    return Dataset(Samples(x, y), Samples(x_test, y_test), names, notes, facts["digest"])


def keep(dataset: Dataset, folder: Path) -> Dataset:
    """Store a dataset in place of older ones from its source. With no room, it stays in memory."""
    parts = dataset.train.x, dataset.train.y, dataset.test.x, dataset.test.y
    arrays = [np.ascontiguousarray(array) for array in parts]
    digest = "-".join(f"{array.shape}{zlib.crc32(array.data):x}" for array in arrays)
    facts = {"class_names": dataset.class_names, "notes": dataset.notes, "digest": digest}
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        for other in folder.parent.iterdir():
            if other == folder or time.time() - other.stat().st_mtime > _IN_USE_S:
                shutil.rmtree(other, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            for name, array in zip(_ARRAYS, arrays, strict=True):
                np.save(draft / name, array)
            (draft / "facts.json").write_text(json.dumps(facts))
            draft.rename(folder)
    return open_entry(folder) or dataclasses.replace(dataset, digest=digest)
