"""The user's arrays: x_train, y_train, x_test and y_test in one .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from splitcore.data.dataset import Array, Dataset, Samples
from splitcore.errors import SplitbedError

KEYS = ("x_train", "y_train", "x_test", "y_test")
MAX_CLASSES = 1_000_000


def load(path: Path) -> Dataset:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            if missing := [key for key in KEYS if key not in file]:
                raise SplitbedError(
                    f"{path} lacks {', '.join(missing)}; it holds {', '.join(file) or 'nothing'}"
                )
            x_train, y_train, x_test, y_test = (file[key] for key in KEYS)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SplitbedError(f"{path} is not a readable .npz of numeric arrays: {error}") from None
    train, test = _checked(path, "train", x_train, y_train), _checked(path, "test", x_test, y_test)
    if x_train.shape[1:] != x_test.shape[1:]:
        raise SplitbedError(
            f"{path}: a sample is {x_train.shape[1:]} in x_train but {x_test.shape[1:]} in x_test"
        )
    if (x_train.dtype.kind, x_train.itemsize == 1) != (x_test.dtype.kind, x_test.itemsize == 1):
        raise SplitbedError(f"{path}: x_train is {x_train.dtype} but x_test is {x_test.dtype}")
    return Dataset(train, test)


def _checked(path: Path, split: str, x: Array, y: Array) -> Samples:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if x.ndim < 2 or y.ndim != 1 or len(x) != len(y) or not x.size:
        raise SplitbedError(
            f"{path}: x_{split} has shape {x.shape} and y_{split} {y.shape}; "
            "give one row of x and one class number for each sample"
        )
    if x.dtype.kind not in "fiu" or not np.isfinite([x.min(), x.max()]).all():
        raise SplitbedError(f"{path}: x_{split} must hold finite numbers only")
    if y.dtype.kind not in "fiub" or not ((y >= 0) & (y < MAX_CLASSES) & (y % 1 == 0)).all():
        raise SplitbedError(f"{path}: y_{split} must hold class numbers: 0, 1, 2 and so on")
    return Samples(x, y.astype(np.int64))
