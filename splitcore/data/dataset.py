"""A labelled dataset in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitcore.world import Ints

Array = NDArray[Any]


@dataclass(frozen=True)
class Samples:
    x: Array
    y: Ints

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, rows: Ints) -> "Samples":
        return Samples(self.x[rows], self.y[rows])

    def batch(self, rows: Ints | slice) -> tuple[Array, Ints]:
        """A fresh copy, as a model takes it: bytes are pixels, and other integers are token ids."""
        x = self.x[rows]
        if x.dtype == np.uint8:
            x = x / np.float32(255)
        else:
            x = x.astype(np.int64 if x.dtype.kind in "iu" else x.dtype.newbyteorder("="))
        return x, np.array(self.y[rows])


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples

    @property
    def classes(self) -> int:
        return int(max(self.train.y.max(), self.test.y.max())) + 1
