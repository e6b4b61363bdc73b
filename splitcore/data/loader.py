"""Loads the dataset that a scenario's `data` section describes, on any node that needs it.

Datasets are never sent over the network. The first node to need one decodes it into the cache,
where the others find it. That node finds the files at their path or, in a container, under the
mounted data folder. A fingerprint taken where the run started verifies that they are the same
files. A training set with random transforms is the exception: each node that draws from it calls
the user's function.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from splitcore.config.data import DataConfig
from splitcore.data import cache, image_io, labels
from splitcore.data.dataset import Dataset, Samples
from splitcore.data.datasets import cifar, digits, ham10000, image_folder, mnist, npz
from splitcore.data.download import download
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles, file_of
lazy from splitcore.data import user_dataset

MOUNT_VARIABLE = "SPLITBED_DATA_MOUNT"
_PUBLIC = {
    "mnist": ((1, 28, 28), 10, 60_000),
    "fashion-mnist": ((1, 28, 28), 10, 60_000),
    "cifar10": ((3, 32, 32), 10, 50_000),
    "ham10000": ((3, ham10000.SIDE, ham10000.SIDE), 7, 8_000),
}
"""A sample's shape, the classes, and the size of the training set."""

OnProgress = Callable[[str], None]
"""A callback that receives a line of text whenever there is progress."""


def fingerprint(data: DataConfig) -> str:
    """A hash of the data's files. It is random for a user's function, whose inputs are unknown."""
    if file_of(data.name):
        return secrets.token_hex()
    return _hash_files(data, Path(data.path)) if data.path else "official"


def load(
    data: DataConfig, fingerprint: str, files: UserFiles, on_progress: OnProgress = lambda _: None
) -> Dataset:
    source = repr((data.name, data.path, data.image_size, data.arguments))
    is_function = bool(file_of(data.name))
    key = hashlib.sha256(source.encode()).hexdigest()
    entry = cache.entry(key, fingerprint, of_one_run=is_function)
    if (dataset := cache.open_entry(entry)) is None:
        decoded = _decode(data, fingerprint, files, on_progress)
        dataset = cache.store(decoded, entry)
        dataset = replace(dataset, train=replace(dataset.train, draw=decoded.train.draw))
    elif dataset.draws_digest:
        dataset = user_dataset.reopen(dataset, data, _locate(data, fingerprint), files)
    dataset = labels.numbered_from_zero(dataset)
    # Enlarging the digits may round differently on two processors, so they have no digest.
    return replace(dataset, digest="") if data.name == "digits" else dataset


def outline(data: DataConfig) -> Dataset | None:
    """Blank samples with a public dataset's shape and size, so a simulation needs no download."""
    if data.path or data.name not in _PUBLIC:
        return None
    shape, classes, count = _PUBLIC[data.name]
    shape = (shape[0], data.image_size, data.image_size) if data.image_size else shape
    samples = Samples(np.broadcast_to(np.uint8(0), (count, *shape)), np.arange(count) % classes)
    return Dataset(samples, Samples(samples.x[:classes], samples.y[:classes]))


def _decode(
    data: DataConfig, fingerprint: str, files: UserFiles, on_progress: OnProgress
) -> Dataset:
    if data.name == "digits":
        return digits.load()
    path = _locate(data, fingerprint)
    if file_of(data.name):
        return user_dataset.read(data, path, files, on_progress)
    path = path or download(data.name, on_progress)
    with _reading():
        found = _find(data, path)
        match data.name:
            case "npz":
                return npz.read(path)
            case "cifar10":
                return cifar.read(found)
            case "ham10000":
                return ham10000.read(found, data.image_size, on_progress)
            case "images":
                return image_folder.read(path, found, data.image_size, on_progress)
            case _:
                return mnist.read(found)


def _find(data: DataConfig, path: Path) -> list[Path]:
    """The files that make up the dataset."""
    path.stat()
    match data.name:
        case "npz":
            return [path]
        case "cifar10":
            return cifar.find(path)
        case "ham10000":
            return ham10000.find(path)
        case "images":
            return image_io.files_below(path)
        case _:
            return mnist.find(path, data.name)


def _hash_files(data: DataConfig, path: Path) -> str:
    whole = hashlib.sha256()
    with _reading():
        for file in _find(data, path):
            whole.update(os.fsencode(file.relative_to(path)))
            if data.name == "images" and not image_io.is_image(file):
                continue
            if file.exists() and not file.is_file():
                raise SplitbedError(f"data.path: {file} is not a regular file")
            with file.open("rb") as content:
                whole.update(hashlib.file_digest(content, "sha256").digest())
    return whole.hexdigest()


def _locate(data: DataConfig, fingerprint: str) -> Path | None:
    if not data.path:
        return None
    places = [path := Path(data.path)]
    if mount := os.environ.get(MOUNT_VARIABLE):
        places += [Path(mount, *path.parts[start:]) for start in range(1, len(path.parts) + 1)]
    for place in filter(os.path.exists, places):
        with suppress(SplitbedError):
            if file_of(data.name) or _hash_files(data, place) == fingerprint:
                return place
    raise SplitbedError(
        f"data.path: the testbed has no copy of {path}; under compose, put it in the mounted "
        "folder (./data, or the one that SPLITBED_DATA names)"
    )


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SplitbedError(f"data.path: cannot read {error.filename}: {error.strerror}") from None
