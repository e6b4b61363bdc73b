"""Names for the arrays that pass between the world, the estimators and the planners."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class ByRole[T](NamedTuple):
    devices: T
    edges: T
