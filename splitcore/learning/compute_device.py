"""The CPU or GPU that a node computes on, with its random generators and its timer."""

import random
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splitcore.errors import SplitbedError


def seed_generators(seed: int) -> None:
    """Seed the global CPU generators of torch, NumPy and Python, which user code may draw from."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def generator_states() -> tuple[object, ...]:
    """The states of torch's, NumPy's and Python's global generators, comparable with `==`."""
    numpy: Any = np.random.get_state()
    of_torch = torch.default_generator.get_state().numpy().tobytes()
    return of_torch, (numpy[1].tobytes(), *numpy[2:]), random.getstate()


class Stopwatch:
    """A context manager that accumulates the thread's CPU time, in seconds."""

    def __init__(self) -> None:
        self._total_s = self._started = 0.0

    def __enter__(self) -> None:
        self._started = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self._total_s += time.thread_time() - self._started

    def take(self) -> float:
        """Return the accumulated seconds, and reset them to zero."""
        seconds, self._total_s = self._total_s, 0.0
        return seconds


class CudaStopwatch(Stopwatch):
    """A Stopwatch that measures GPU time with CUDA events."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        cuda: Any = torch.cuda
        self._stream = cuda.current_stream(device)
        self._start, self._end = (cuda.Event(enable_timing=True) for _ in range(2))

    def __enter__(self) -> None:
        self._start.record(self._stream)

    def __exit__(self, *_: object) -> None:
        self._end.record(self._stream)
        self._end.synchronize()
        self._total_s += self._start.elapsed_time(self._end) / 1000


class ComputeDevice:
    """The CPU or one GPU, with a stopwatch for the work done on it."""

    def __init__(self, name: str) -> None:
        self.device = torch.device(name)
        self._cuda: Any = torch.cuda if self.device.type == "cuda" else None
        if self._cuda:
            if (self.device.index or 0) >= (count := self._cuda.device_count()):
                raise SplitbedError(f"processor: {name} is asked for, but torch sees {count} GPUs")
            # By default cuDNN uses TF32 (a 10-bit mantissa) and non-deterministic algorithms.
            torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.deterministic = True
        self.stopwatch = CudaStopwatch(self.device) if self._cuda else Stopwatch()

    def seed(self, seed: int) -> None:
        seed_generators(seed)
        if self._cuda:
            self._cuda.manual_seed_all(seed)

    def to_device(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Move received tensors to this device, as autograd leaves."""
        if not self._cuda:
            return tensors
        return {
            name: tensor.detach().to(self.device).requires_grad_(tensor.requires_grad)
            for name, tensor in tensors.items()
        }
