"""MNIST and Fashion-MNIST: four IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splitcore.data.dataset import Array, Dataset, check_size, validated_dataset
from splitcore.errors import SplitbedError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def find(path: Path, name: str) -> list[Path]:
    """The four files, in the folder itself or in torchvision's subfolders."""
    folders = path, path / "raw", path / _TORCHVISION[name] / "raw", path / name
    found = []
    for file in FILES:
        spellings = file, f"{file}.gz", file.replace("-idx", ".idx")
        places = (folder / spelling for folder in folders for spelling in spellings)
        if (place := next(filter(Path.is_file, places), None)) is None:
            raise SplitbedError(f"data.path: {path} is not a folder with {file} or {file}.gz")
        found.append(place)
    return found


def read(files: Sequence[Path]) -> Dataset:
    x_train, y_train, x_test, y_test = map(_array, files, (3, 1, 3, 1), strict=True)
    return validated_dataset(files[0].parent, x_train[:, None], y_train, x_test[:, None], y_test)


def _array(path: Path, dimensions: int) -> Array:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
            if magic != 0x800 + dimensions:
                raise ValueError("its IDX magic number is wrong")
            check_size(path, size := math.prod(shape))
            if len(content := file.read(size + 1)) != size:
                raise ValueError(f"its header states {size:,} bytes")
    except (OSError, ValueError, EOFError, struct.error, zlib.error) as error:
        raise SplitbedError(f"{path} is cut short or damaged: {error}") from None
    return np.frombuffer(content, np.uint8).reshape(shape)
