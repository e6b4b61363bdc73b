"""From a scenario's `data` section to the dataset, on whichever node needs it.

Datasets do not travel. A node finds the file at its path or, in a container, under the mounted data
folder. The fingerprint taken where the run started makes sure that it is the same file.
"""

import hashlib
import os
from pathlib import Path

from splitcore.data import digits, npz
from splitcore.data.dataset import Dataset
from splitcore.errors import SplitbedError
from splitcore.scenario import Data

MOUNT_VARIABLE = "SPLITBED_DATA_MOUNT"


def load(data: Data, expected_fingerprint: str) -> Dataset:
    if data.path is None:
        return digits.load()
    return npz.load(_locate(Path(data.path), expected_fingerprint))


def fingerprint(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SplitbedError(f"data.path: cannot read {path}: {error.strerror}") from None


def _locate(path: Path, expected_fingerprint: str) -> Path:
    places = [path]
    if mount := os.environ.get(MOUNT_VARIABLE):
        places += [Path(mount, *path.parts[start:]) for start in range(1, len(path.parts) + 1)]
    for place in places:
        if os.path.isfile(place) and fingerprint(place) == expected_fingerprint:
            return place
    raise SplitbedError(
        f"data.path: the testbed has no copy of {path}; put it in the folder that compose mounts "
        "(./data, or the one that SPLITBED_DATA names)"
    )
