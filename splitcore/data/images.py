"""A folder of images for each class, either directly or under `train` and `test`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from splitcore.data import pictures
from splitcore.data.dataset import Dataset, Samples, held_out
from splitcore.errors import SplitbedError

_TRAIN = "train", "training"
_TEST = "test", "testing", "val", "valid", "validation"


def read(
    root: Path, files: Sequence[Path], side: int | None, say: Callable[[str], None]
) -> Dataset:
    places = {file: file.relative_to(root).parts for file in files if pictures.is_picture(file)}
    tops = {parts[0].lower() for parts in places.values() if len(parts) > 1}
    train_top = next((top for top in _TRAIN if top in tops), None)
    test_top = next((top for top in _TEST if train_top and top in tops), None)
    classes = {
        file: parts[bool(train_top)]
        for file, parts in places.items()
        if len(parts) > 1 + bool(train_top)
        and (not train_top or parts[0].lower() in (train_top, test_top))
    }
    names = sorted(set(classes.values()))
    if len(names) < 2:
        raise SplitbedError(
            f"data.path: {root} needs a folder of images for each of at least two classes, "
            f"directly or under train/ and test/; it has {', '.join(names) or 'none'}"
        )
    labels = np.searchsorted(names, list(classes.values()))
    test = np.array([places[file][0].lower() == test_top for file in classes])
    if not test.any():
        test = held_out(labels)
    if untrained := set(labels[test]) - set(labels[~test]):
        raise SplitbedError(
            f"data.path: class {names[min(untrained)]!r} in {root} has no image to train on"
        )
    notes = []
    if unused := [file for file in files if file not in classes]:
        first = unused[0].relative_to(root)
        notes.append(f"{len(unused):,} files are no image of a class in use, such as {first}")
    samples = Samples(pictures.decode(list(classes), side, say), labels)
    return Dataset(samples.subset(~test), samples.subset(test), tuple(names), tuple(notes))
