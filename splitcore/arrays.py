"""Names for the arrays that pass between the world, the estimators and the planners."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

T = TypeVar("T")


class ByRole(NamedTuple, Generic[T]):
    devices: T
    edges: T
