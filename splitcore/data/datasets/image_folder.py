"""A folder of images for each class, either directly or under a training and a test folder."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from splitcore.data import image_io
from splitcore.data.dataset import Dataset, Samples, holdout_mask
from splitcore.errors import SplitbedError

_TRAIN = "train|training", "trainval|trn|tr|learn|learning"
_TEST = "test|testing|tests|tst|te|ts", "val|valid|validation|validate|dev|eval|evaluation|holdout"
"""Patterns for words in a training or test folder's name, the preferred ones first."""
_NOUNS = "set|data|dataset|images?|imgs?|files|dir|folder|split|samples"

type ImageFolders = dict[Path, tuple[str, ...]]
"""For each image, the folders that contain it, outermost first."""


def read(
    root: Path, files: Sequence[Path], side: int | None, on_progress: Callable[[str], None]
) -> Dataset:
    images = {file: file.relative_to(root).parts[:-1] for file in files if image_io.is_image(file)}
    trained, tested = _split(root, _without_outer_folders(images))
    classes = {file: own[0] for file in images if (own := trained.get(file) or tested.get(file))}
    names = sorted(set(classes.values()))
    if len(names) < 2:
        raise SplitbedError(
            f"data.path: {root} needs a folder of images for each of at least two classes, "
            f"directly or under train/ and test/; it has {', '.join(names) or 'none'}"
        )
    labels = np.searchsorted(names, list(classes.values()))
    test = np.array([file in tested for file in classes])
    if not test.any():
        test = holdout_mask(labels)
    if untrained := set(labels[test]) - set(labels[~test]):
        raise SplitbedError(
            f"data.path: class {names[min(untrained)]!r} in {root} has no image to train on"
        )
    notes = []
    if unused := [file for file in files if file not in classes]:
        first = unused[0].relative_to(root)
        notes.append(f"{len(unused):,} files are no image of a class in use, such as {first}")
    samples = Samples(image_io.decode(list(classes), side, on_progress), labels)
    return Dataset(samples.subset(~test), samples.subset(test), tuple(names), tuple(notes))


def _split(root: Path, images: ImageFolders) -> tuple[ImageFolders, ImageFolders]:
    """The training and the test images, each with its class as its first folder."""
    below: dict[str, ImageFolders] = {}
    for file, parts in images.items():
        if parts:
            below.setdefault(parts[0], {})[file] = parts[1:]
    if not (_matching(below, _TRAIN) and _matching(below, _TEST)) and all(
        _matching(_folders(own), _TRAIN) and _matching(_folders(own), _TEST)
        for own in below.values()
    ):  # CLASS/train and CLASS/test
        return _by_class(root, below, _TRAIN), _by_class(root, below, _TEST)

    # A class may be called "train", but only a training set has classes inside it.
    nested = {name: _without_outer_folders(own) for name, own in below.items() if _folders(own)}
    trains = _matching([name for name in nested if len(_folders(nested[name])) > 1], _TRAIN)
    tests = _matching([name for name in nested if name not in trains], _TEST)
    if tests and not trains:
        classes = _folders(nested[tests[0]])
        others = [name for name in nested if not _matching([name], _TEST)]
        trains = [name for name in others if len(classes & _folders(nested[name])) > 1]
    if trains and (_matching(below, _TEST) or re.fullmatch(_TRAIN[0], trains[0].lower())):
        train = nested[_only(root, trains)]
        if not tests:
            return train, {}
        test = below[_only(root, tests)]
        return train, test if _folders(test) <= _folders(train) else _without_outer_folders(test)
    if (
        _matching(below, _TRAIN)
        and _matching(below, _TEST)
        and all(_matching([name], _TRAIN + _TEST) for name in below)
    ):
        raise SplitbedError(
            f"data.path: {' and '.join(sorted(below))} in {root} are a training and a test set, "
            "so each needs a folder of images for each class"
        )
    return images, {}


def _by_class(root: Path, below: dict[str, ImageFolders], words: Sequence[str]) -> ImageFolders:
    chosen = {
        name: _only(root / name, _matching(_folders(own), words)) for name, own in below.items()
    }
    return {
        file: (name,)
        for name, own in below.items()
        for file, parts in own.items()
        if parts[:1] == (chosen[name],)
    }


def _folders(images: ImageFolders) -> set[str]:
    return {parts[0] for parts in images.values() if parts}


def _without_outer_folders(images: ImageFolders) -> ImageFolders:
    """Remove the single outer folders that unpacking an archive leaves."""
    while len(_folders(images)) == 1 and any(len(parts) > 1 for parts in images.values()):
        images = {file: parts[1:] for file, parts in images.items()}
    return images


def _matching(names: Iterable[str], choices: Sequence[str]) -> list[str]:
    """The names that match the earliest pattern, such as train, Training Set or seg_train."""
    words = {
        name: re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        for name in sorted(names)
    }
    for choice in choices:
        exact = [name for name in words if re.fullmatch(choice, name.lower())]
        pattern = re.compile(f"({_NOUNS})?({choice})({_NOUNS})?")
        if found := exact[:1] or [
            n for n, own in words.items() if any(map(pattern.fullmatch, own))
        ]:
            return found
    return []


def _only(root: Path, names: Sequence[str]) -> str:
    if len(names) > 1:
        raise SplitbedError(
            f"data.path: {root} has both {names[0]} and {names[1]}; name the folders to use "
            "train and test"
        )
    return names[0]
