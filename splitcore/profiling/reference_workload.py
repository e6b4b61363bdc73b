"""The reference workload, on which every node's `speed` is defined, and the host's speed on it.

It is the same for every model: one SGD step of a tiny CNN, whose time is PyTorch's overhead, and
three float32 matrix products, whose time is arithmetic. Changing it changes what every scenario's
speeds mean.
"""

import statistics
import time
from collections import deque

import torch
from torch.nn import functional

from splitcore.learning.compute_device import ComputeDevice

_SIDE, _PRODUCTS = 192, 3
FLOPS = _PRODUCTS * 2 * _SIDE**3
"""FLOPs in one run. Counting the CNN's would add 0.4%."""

_WINDOW = 5
"""The speed is the median of this many readings."""
_COMPUTE_BETWEEN_S = 0.015
"""A new reading is due after this many seconds of computing."""
_WALL_BETWEEN_S = 0.1
"""A new reading is also due after this many seconds of wall-clock time."""


class ReferenceWorkload:
    """The fixed computation that measures a CPU's or GPU's speed."""

    def __init__(self, processor: ComputeDevice) -> None:
        draws = torch.Generator().manual_seed(0)

        def drawn(*shape: int) -> torch.Tensor:
            return (0.1 * torch.randn(shape, generator=draws)).to(processor.device)

        self._x, self._y = drawn(2, 4, 8, 8), torch.arange(2).to(processor.device)
        shapes = (8, 4, 3, 3), (8,), (10, 128), (10,)
        self._weights = [drawn(*shape).requires_grad_() for shape in shapes]
        self._left, self._right, self._product = (drawn(_SIDE, _SIDE) for _ in range(3))

    def run(self) -> None:
        self.multiply(_PRODUCTS)
        self.train()

    def multiply(self, count: int) -> None:
        for _ in range(count):
            torch.mm(self._left, self._right, out=self._product)

    def train(self) -> None:
        """One SGD step whose result is discarded, so that every step is identical."""
        kernel, kernel_bias, dense, dense_bias = self._weights
        hidden = functional.conv2d(self._x, kernel, kernel_bias, padding=1).relu()
        scores = functional.linear(functional.max_pool2d(hidden, 2).flatten(1), dense, dense_bias)
        torch.autograd.backward(functional.cross_entropy(scores, self._y))
        for weight in self._weights:
            gradient, weight.grad = weight.grad, None
            assert gradient is not None
            torch.add(weight.detach(), gradient, alpha=-0.1, out=gradient)


class HostSpeed:
    """Tracks the host's speed by running the reference workload between a node's steps.

    The steps' own timings never enter the estimate.
    """

    def __init__(self, processor: ComputeDevice) -> None:
        self._workload, self._stopwatch = ReferenceWorkload(processor), processor.stopwatch
        self._readings: deque[float] = deque(maxlen=_WINDOW)
        self._computed_s = self._read_at = 0.0
        self._read(2 * _WINDOW)

    @property
    def flops_per_s(self) -> float:
        return FLOPS / statistics.median(self._readings)

    def before_step(self) -> None:
        """Bring PyTorch's code back into the processor's caches, and take a reading if one is due.

        Other processes evict that code, which would add a third to a short step's time.
        """
        if time.monotonic() - self._read_at > _WALL_BETWEEN_S:
            self._read(1)
        else:
            self._workload.train()

    def after_step(self, seconds: float) -> None:
        self._computed_s += seconds
        if due := int(self._computed_s / _COMPUTE_BETWEEN_S):
            self._read(min(due, _WINDOW // 2 + 1))

    def _read(self, count: int) -> None:
        self._workload.multiply(1)
        self._workload.train()
        self._stopwatch.take()
        for _ in range(count):
            with self._stopwatch:
                self._workload.run()
            self._readings.append(self._stopwatch.take())
        self._computed_s, self._read_at = 0.0, time.monotonic()
