"""Gives an uncut model the same random numbers that its blocks get.

The services reseed the generators before each block. An uncut model has no block boundaries, so
they are detected from generator state: when a generator reaches the state in which a block leaves
it, it is reseeded for the next block that draws from it. If the blocks drew more or fewer numbers
than the model does, the model would get different ones, and the comparison would fail.
"""

import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from splitcore.learning.compute_device import generator_states, seed_generators
from splitcore.learning.split_model import SplitModel, Value, Weights

_SEEDERS: tuple[Callable[[int], object], ...] = (
    torch.default_generator.manual_seed,
    lambda seed: np.random.seed(seed % 2**32),
    random.seed,
)
_Draws = deque[tuple[int, object]]
"""For one generator: the seed of each block that draws from it, and its state afterwards."""


@contextmanager
def same_draws(
    split_model: SplitModel, weights: Weights, samples: Tensor, seed: int
) -> Iterator[None]:
    """Within this context, the uncut model draws what its blocks would draw on `samples`."""
    draws = _observe(split_model, weights, samples, seed)
    seed_generators(seed + len(split_model.blocks))

    def advance(*_: object) -> None:
        for reseed, queue, state in zip(_SEEDERS, draws, generator_states(), strict=True):
            if queue and queue[0][1] == state:
                queue.popleft()
                if queue:
                    reseed(queue[0][0])

    for reseed, queue in zip(_SEEDERS, draws, strict=True):
        reseed(queue[0][0])
    with ExitStack() as stack:
        if any(len(queue) > 1 for queue in draws):
            stack.enter_context(register_module_forward_pre_hook(advance))
            stack.enter_context(_AfterEachOperation(advance))
        yield


def _observe(split_model: SplitModel, weights: Weights, samples: Tensor, seed: int) -> list[_Draws]:
    """Each generator's draws. The last block is always listed, since the loss uses its stream."""
    draws: list[_Draws] = [deque() for _ in _SEEDERS]
    copies = split_model.working_copy(weights)
    value: Value = samples.clone()
    for block in split_model.all_blocks[:-1]:
        seed_generators(seed + block)
        before = generator_states()
        value = split_model.forward([block], copies, value, seed)
        for queue, start, end in zip(draws, before, generator_states(), strict=True):
            if start != end:
                queue.append((seed + block, end))
    for queue in draws:
        queue.append((seed + len(split_model.blocks), None))
    return draws


class _AfterEachOperation(TorchFunctionMode):
    def __init__(self, callback: Callable[[], None]) -> None:
        super().__init__()
        self._callback = callback

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._callback()
        return result
