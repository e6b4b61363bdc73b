"""A labelled dataset, as arrays."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitcore.arrays import Ints
from splitcore.errors import SplitbedError

Array = NDArray[Any]

IGNORED = -100
"""The label of a token that counts toward neither loss nor accuracy, as in torch."""
MAX_CLASSES = 1_000_000
MAX_BYTES = 32 * 2**30


@dataclass(frozen=True)
class Samples:
    """Inputs `x`, of shape (samples, ...), and their labels."""

    x: Array
    y: Ints
    """A class for each sample, or for each of its tokens."""
    draw: Callable[[Ints, int], tuple[Array, Ints]] | None = None
    """With random transforms, `draw(rows, seed)` reads rows again. `x` and `y` hold one draw."""

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, rows: Ints | NDArray[np.bool_]) -> Samples:
        draw, kept = self.draw, np.arange(len(self))[rows]
        return Samples(
            self.x[rows], self.y[rows], draw and (lambda own, seed: draw(kept[own], seed))
        )

    def batch(self, rows: Ints | slice, seed: int = 0) -> tuple[Array, Ints]:
        """A copy of these rows as model input: uint8 pixels become 0..1, and other integers int64.

        `seed` differs for each training batch, and seeds its random transforms.
        """
        if self.draw is None:
            x, y = self.x[rows], self.y[rows]
        else:
            x, y = self.draw(np.arange(len(self))[rows] if isinstance(rows, slice) else rows, seed)
        if x.dtype == np.uint8:
            x = x / np.float32(255)
        else:
            x = x.astype(np.int64 if x.dtype.kind in "iu" else x.dtype.newbyteorder("="))
        return x, np.array(y)


@dataclass(frozen=True)
class Dataset:
    """A training set and a test set."""

    train: Samples
    test: Samples
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Notes for the user on what was left out."""
    digest: str = ""
    """A checksum of the arrays, set by the cache."""
    draws_digest: str = ""
    """A hash of some training rows under a fixed seed. Empty without random transforms."""
    with_original_labels: Dataset | None = None
    """If the classes were renumbered, the same data with its original labels."""

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.train.x, self.train.y, self.test.x, self.test.y

    def content_hash(self) -> str:
        whole = hashlib.sha256(repr((self.class_names, self.notes, self.draws_digest)).encode())
        for array in self.arrays:
            whole.update(f"{array.dtype}{array.shape}".encode())
            whole.update(np.ascontiguousarray(array).data)
        return whole.hexdigest()

    def with_test_rows(self, rows: Ints) -> Dataset:
        given = self.with_original_labels and self.with_original_labels.with_test_rows(rows)
        return replace(self, test=self.test.subset(rows), with_original_labels=given)

    @cached_property
    def classes(self) -> int:
        return len(self.class_names) or int(max(self.train.y.max(), self.test.y.max())) + 1

    @cached_property
    def tokens(self) -> int:
        """The vocabulary size if samples are token ids, and otherwise 0."""
        if self.train.x.dtype.kind == "f" or self.train.x.dtype == np.uint8:
            return 0
        return max(int(self.train.x.max()), int(self.test.x.max()), 0) + 1


def validated_dataset(
    source: object, x_train: Array, y_train: Array, x_test: Array, y_test: Array
) -> Dataset:
    """Validate the four arrays and return them as a Dataset. `source` names them in errors."""
    train = _samples(source, "train", x_train, y_train)
    test = _samples(source, "test", x_test, y_test)
    if x_train.shape[1:] != x_test.shape[1:]:
        raise SplitbedError(
            f"{source}: a sample is {x_train.shape[1:]} in x_train but {x_test.shape[1:]} in x_test"
        )
    if train.y.shape[1:] != test.y.shape[1:]:
        raise SplitbedError(
            f"{source}: y_train has shape {y_train.shape} but y_test {y_test.shape}"
        )
    if (x_train.dtype.kind, x_train.itemsize == 1) != (x_test.dtype.kind, x_test.itemsize == 1):
        raise SplitbedError(f"{source}: x_train is {x_train.dtype} but x_test is {x_test.dtype}")
    return Dataset(train, test)


def _samples(source: object, split: str, x: Array, y: Array) -> Samples:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    # One-hot labels must not be mistaken for one label per token.
    per_token = x.ndim == 2 and y.shape == x.shape and x.dtype.kind in "iu"
    if x.ndim < 2 or not (y.ndim == 1 or per_token) or len(x) != len(y) or not x.size:
        raise SplitbedError(
            f"{source}: x_{split} has shape {x.shape} and y_{split} {y.shape}; "
            "give one row of x and one class number for each sample"
        )
    if x.dtype.kind not in "fiu" or not np.isfinite([x.min(), x.max()]).all():
        raise SplitbedError(f"{source}: x_{split} must hold finite numbers only")
    counted = y[y != IGNORED] if per_token else y
    if not (
        y.dtype.kind in "fiub"
        and counted.size
        and ((counted >= 0) & (counted < MAX_CLASSES) & (counted % 1 == 0)).all()
    ):
        raise SplitbedError(f"{source}: y_{split} must hold class numbers: 0, 1, 2 and so on")
    return Samples(x, y.astype(np.int64))


def check_size(source: object, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise SplitbedError(
            f"{source} would take {size_bytes / 2**30:,.0f} GiB, over the limit of "
            f"{MAX_BYTES // 2**30}; use fewer or smaller samples"
        )


def holdout_mask(labels: Ints, groups: Ints | None = None) -> NDArray[np.bool_]:
    """A mask that selects a test set: every fifth sample of each class, whatever the run's seed.

    If `groups` is given, every fifth group is selected whole.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    chosen = [np.unique(groups[labels == label])[::5] for label in np.unique(labels)]
    return np.isin(groups, np.concatenate(chosen))
