"""The user's arrays: x_train, y_train, x_test and y_test in one .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from splitcore.data.dataset import Dataset, check_size, validated_dataset
from splitcore.errors import SplitbedError

KEYS = ("x_train", "y_train", "x_test", "y_test")


def read(path: Path) -> Dataset:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            if missing := [key for key in KEYS if key not in file]:
                raise SplitbedError(
                    f"{path} lacks {', '.join(missing)}; it holds {', '.join(file) or 'nothing'}"
                )
            assert file.zip is not None
            check_size(path, sum(member.file_size for member in file.zip.infolist()))
            arrays = [file[key] for key in KEYS]
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise SplitbedError(f"{path} is not a readable .npz of numeric arrays: {error}") from None
    return validated_dataset(path, *arrays)
