"""Tracks the bytes of live tensors while PyTorch runs."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from splitcore.profiling.operator_counts import EagerDispatchMode


class LiveTensors(EagerDispatchMode):
    """Tracks the storages that operators allocate inside this context, and no older ones.

    `label()` identifies what is running, such as a block and a direction.
    """

    def __init__(self, label: Callable[[], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._label = label
        self.history: list[tuple[Any, int]] = []
        """After each operator: the label, and the bytes alive."""
        self.alive: dict[int, tuple[Any, int]] = {}
        """By storage: the label under which it was allocated, and its bytes."""
        self._total = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        result = operator(*arguments, **keywords or {})
        label = self._label()
        given = {id(storage) for storage in _storages((arguments, keywords))}
        for storage in _storages(result):
            if (key := id(storage)) not in given and key not in self.alive:
                self.alive[key] = label, storage.nbytes()
                self._total += storage.nbytes()
                weakref.finalize(storage, self._free, key)
        self.history.append((label, self._total))
        return result

    def _free(self, key: int) -> None:
        self._total -= self.alive.pop(key)[1]


def _storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor))
    return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]
