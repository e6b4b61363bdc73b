"""CIFAR-10, in its binary or its Python version, as the archive or unpacked.

The Python version is pickled. It is read with stand-ins for the few numpy names that it uses, so
nothing that a file names is ever imported or called.
"""

import io
import pickle
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from splitcore.data.dataset import Array, Dataset, Samples, check_size
from splitcore.errors import SplitbedError, one_line

_BATCHES = *(f"data_batch_{number}" for number in range(1, 6)), "test_batch"
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_PIXELS = 3 * 32 * 32
_NUMPY_NAMES = "_reconstruct", "_frombuffer", "ndarray", "dtype"


def find(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    for folder in path, path / "cifar-10-batches-bin", path / "cifar-10-batches-py":
        for suffix in ".bin", "":
            if (folder / f"data_batch_1{suffix}").is_file():
                return [folder / f"{batch}{suffix}" for batch in _BATCHES]
    for archive in path / "cifar-10-binary.tar.gz", path / "cifar-10-python.tar.gz":
        if archive.is_file():
            return [archive]
    raise SplitbedError(
        f"data.path: {path} is neither a CIFAR-10 archive nor a folder that holds one, "
        "cifar-10-batches-bin or cifar-10-batches-py"
    )


def read(files: Sequence[Path]) -> Dataset:
    contents = _unpacked(files[0]) if len(files) == 1 else ((f, f.read_bytes()) for f in files)
    batches = {path.stem: _batch(path, content) for path, content in contents}
    if missing := [batch for batch in _BATCHES if batch not in batches]:
        raise SplitbedError(f"{files[0]} is not all of CIFAR-10: it lacks {', '.join(missing)}")
    *train, test = (batches[batch] for batch in _BATCHES)
    joined = Samples(np.concatenate([b.x for b in train]), np.concatenate([b.y for b in train]))
    return Dataset(joined, test, tuple(_CLASSES.split()))


def _unpacked(archive: Path) -> Iterator[tuple[Path, bytes]]:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if name.stem in _BATCHES and member.isfile() and (file := tar.extractfile(member)):
                    check_size(archive, member.size)
                    yield archive / name.name, file.read()
            # The checksum of a compressed archive is at its very end.
            while tar.fileobj is not None and tar.fileobj.read(2**20):
                pass
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SplitbedError(f"{archive} is cut short or damaged: {one_line(error)}") from None


def _batch(path: Path, content: bytes) -> Samples:
    try:
        if path.suffix == ".bin":
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
            pixels, labels = records[:, 1:], records[:, 0].astype(np.int64)
        else:
            loaded = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
            batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in loaded.items()}
            pixels, labels = batch["data"].pixels(), np.array(batch["labels"], dtype=np.int64)
        if not (len(labels) and labels.min() >= 0 and labels.max() < 10):
            raise ValueError("its labels are not all 0 to 9")
        return Samples(pixels.reshape(len(labels), 3, 32, 32), labels)
    except Exception as error:
        raise SplitbedError(
            f"{path} is cut short or is not a CIFAR-10 batch: {one_line(error)}"
        ) from None


class _Inert:
    """A stand-in for a NumPy array or dtype, which only stores its arguments."""

    def __init__(self, *given: Any) -> None:
        self._given = given

    def __setstate__(self, given: tuple[Any, ...]) -> None:
        self._given = given

    def pixels(self) -> Array:
        if any(each is True or each == "F" for each in self._given):
            raise ValueError("its pixels are in column order")
        buffers = (each for each in self._given if isinstance(each, bytes | bytearray))
        return np.frombuffer(max(buffers, key=len), np.uint8)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in _NUMPY_NAMES:
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # bytes, as Python 3 writes them for Python 2
            return lambda text, _: text.encode("latin-1")
        raise ValueError(f"it asks to run {module}.{name}")
