"""Names for the arrays that pass between the world, the estimators and the planners."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class ByRole[T](NamedTuple):
    """One value for the devices and one for the edges."""

    devices: T
    edges: T


def read_only[T](value: T) -> T:
    """A read-only view of an array, or of each array in a named tuple."""
    result: Any = value
    if isinstance(value, np.ndarray):
        (result := value.view()).flags.writeable = False
    elif hasattr(value, "_make"):
        result = result._make(map(read_only, result))
    return cast(T, result)
