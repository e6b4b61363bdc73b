"""Where a node computes, and how its computations are timed there."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from splitcore.errors import SplitbedError


class Processor:
    def __init__(self, name: str) -> None:
        self.device = torch.device(name)
        self._cuda: Any = torch.cuda if self.device.type == "cuda" else None
        if self._cuda:
            if (self.device.index or 0) >= (count := self._cuda.device_count()):
                raise SplitbedError(f"processor: {name} is asked for, but torch sees {count} GPUs")
            # By default cuDNN rounds float32 to ten bits, and sums in any order.
            torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.deterministic = True

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._cuda:
            self._cuda.manual_seed_all(seed)

    def placed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Tensors that came over a link, as leaves where this node computes."""
        if not self._cuda:
            return tensors
        return {
            name: tensor.detach().to(self.device).requires_grad_(tensor.requires_grad)
            for name, tensor in tensors.items()
        }

    def timed[T](self, work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
        """The result, and the seconds on this thread's CPU clock or between two CUDA events."""
        if not self._cuda:
            started = time.thread_time()
            return work(*arguments), time.thread_time() - started
        with self._cuda.device(self.device):
            start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            result = work(*arguments)
            end.record()
            end.synchronize()
            return result, start.elapsed_time(end) / 1000
