"""A folder of images for each class, either directly or under a training and a test folder."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from splitcore.data import image_io
from splitcore.data.dataset import Dataset, Samples, held_out
from splitcore.errors import SplitbedError

_TRAIN = "train|training", "trainval|trn|tr|learn|learning"
_TEST = "test|testing|tests|tst|te|ts", "val|valid|validation|validate|dev|eval|evaluation|holdout"
"""Words in a folder's name, the preferred ones first."""
_NOUNS = "set|data|dataset|images?|imgs?|files|dir|folder|split|samples"

type Places = dict[Path, tuple[str, ...]]
"""By image: the folders that it lies in, from the outermost."""


def read(
    root: Path, files: Sequence[Path], side: int | None, say: Callable[[str], None]
) -> Dataset:
    places = {
        file: file.relative_to(root).parts[:-1] for file in files if image_io.is_picture(file)
    }
    trained, tested = _split(root, _unwrapped(places))
    classes = {file: own[0] for file in places if (own := trained.get(file) or tested.get(file))}
    names = sorted(set(classes.values()))
    if len(names) < 2:
        raise SplitbedError(
            f"data.path: {root} needs a folder of images for each of at least two classes, "
            f"directly or under train/ and test/; it has {', '.join(names) or 'none'}"
        )
    labels = np.searchsorted(names, list(classes.values()))
    test = np.array([file in tested for file in classes])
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
    samples = Samples(image_io.decode(list(classes), side, say), labels)
    return Dataset(samples.subset(~test), samples.subset(test), tuple(names), tuple(notes))


def _split(root: Path, places: Places) -> tuple[Places, Places]:
    """The training and the test images, each with its class as its first folder."""
    below: dict[str, Places] = {}
    for file, parts in places.items():
        if parts:
            below.setdefault(parts[0], {})[file] = parts[1:]
    if not (_named(below, _TRAIN) and _named(below, _TEST)) and all(
        _named(_folders(own), _TRAIN) and _named(_folders(own), _TEST) for own in below.values()
    ):  # CLASS/train and CLASS/test
        return _by_class(root, below, _TRAIN), _by_class(root, below, _TEST)

    # A class may be called "train", but only a training set has classes inside it.
    nested = {name: _unwrapped(own) for name, own in below.items() if _folders(own)}
    trains = _named([name for name in nested if len(_folders(nested[name])) > 1], _TRAIN)
    tests = _named([name for name in nested if name not in trains], _TEST)
    if tests and not trains:
        classes = _folders(nested[tests[0]])
        others = [name for name in nested if not _named([name], _TEST)]
        trains = [name for name in others if len(classes & _folders(nested[name])) > 1]
    if trains and (_named(below, _TEST) or re.fullmatch(_TRAIN[0], trains[0].lower())):
        train = nested[_only(root, trains)]
        if not tests:
            return train, {}
        test = below[_only(root, tests)]
        return train, test if _folders(test) <= _folders(train) else _unwrapped(test)
    if (
        _named(below, _TRAIN)
        and _named(below, _TEST)
        and all(_named([name], _TRAIN + _TEST) for name in below)
    ):
        raise SplitbedError(
            f"data.path: {' and '.join(sorted(below))} in {root} are a training and a test set, "
            "so each needs a folder of images for each class"
        )
    return places, {}


def _by_class(root: Path, below: dict[str, Places], words: Sequence[str]) -> Places:
    chosen = {name: _only(root / name, _named(_folders(own), words)) for name, own in below.items()}
    return {
        file: (name,)
        for name, own in below.items()
        for file, parts in own.items()
        if parts[:1] == (chosen[name],)
    }


def _folders(places: Places) -> set[str]:
    return {parts[0] for parts in places.values() if parts}


def _unwrapped(places: Places) -> Places:
    """Without the lone outer folders that unpacking an archive leaves."""
    while len(_folders(places)) == 1 and any(len(parts) > 1 for parts in places.values()):
        places = {file: parts[1:] for file, parts in places.items()}
    return places


def _named(names: Iterable[str], choices: Sequence[str]) -> list[str]:
    """The names with the best of these words, as in train, Training Set, seg_train or trainData."""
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
