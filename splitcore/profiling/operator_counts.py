"""Counting the operators that PyTorch runs: their calls, FLOPs and bytes, by kind.

A multiply-add is two FLOPs, and only matrix products, attention and convolutions have any. An
operator's bytes are those of the tensors that it reads and writes. Views are not counted.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from splitcore.arrays import Floats
from splitcore.config.hardware import OperatorKind

_PRODUCTS = frozendict(
    mm=0, bmm=0, mv=0, dot=0, _int_mm=0, addmm=1, baddbmm=1, addbmm=1, addmv=1, _addmm_activation=1
)
"""For each matrix product, the index of its first factor among the arguments."""
_KINDS_BY_WORD: dict[OperatorKind, tuple[str, ...]] = {
    "random": ("bernoulli", "rand", "normal", "uniform", "dropout"),
    "norm": ("_norm",),
    "pool": ("pool", "upsample"),
    "activation": ("gelu", "silu", "sigmoid", "tanh", "softmax", "exp", "erf", "mish", "softplus"),
    "reduction": ("sum", "mean", "var", "std", "amax", "amin"),
}
"""An operator has the first kind with a word that occurs in its name, or else is elementwise."""
_FREE = "empty", "new_empty", "_unsafe_view", "detach", "_local_scalar_dense"


class EagerDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode that avoids importing torch's compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class OperatorCounter(EagerDispatchMode):
    """Counts the operators run inside this context, grouped by the current value of `label()`."""

    def __init__(self, label: Callable[[], Hashable]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._label = label
        self.counts: defaultdict[Hashable, dict[OperatorKind, Floats]] = defaultdict(dict)
        """By label and kind, an array of (calls, FLOPs, bytes)."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        result = operator(*arguments, **keywords or {})
        name = operator.overloadpacket.__name__
        if not (getattr(operator, "is_view", False) or name.startswith(_FREE)):
            kind, flops = _classify(name, arguments, result)
            tensors = (t for t in tree_leaves((arguments, result)) if isinstance(t, Tensor))
            count = self.counts[self._label()].setdefault(kind, np.zeros(3))
            count += 1, flops, sum(map(_distinct_bytes, tensors))
        return result


def _classify(name: str, arguments: Sequence[Any], result: Any) -> tuple[OperatorKind, float]:
    """An operator's kind and its FLOPs."""
    if name in _PRODUCTS:
        left, right = arguments[_PRODUCTS[name] :][:2]
        return "matmul", 2 * left.numel() * (right.shape[-1] if right.dim() > 1 else 1)
    if name == "convolution":
        given, weight, *_, transposed, _, groups = arguments
        return _convolution(given if transposed else result, weight, groups)
    if name == "convolution_backward":
        output, given, weight, *_, transposed, _, groups, (of_input, of_weight, _) = arguments
        kind, flops = _convolution(given if transposed else output, weight, groups)
        return kind, flops * (of_input + of_weight)
    if name.startswith("_scaled_dot_product"):
        backward = name.endswith("backward")
        query, key, value = arguments[backward:][:3]
        flops = 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
        return "attention", flops * (1 + backward)
    if "hard" in name:  # hardtanh and its like are piecewise linear
        return "elementwise", 0
    for kind, words in _KINDS_BY_WORD.items():
        if any(word in name for word in words):
            return kind, 0
    return "elementwise", 0


def _convolution(output: Tensor, weight: Tensor, groups: int) -> tuple[OperatorKind, float]:
    flops = 2 * output.numel() * math.prod(weight.shape[1:])
    if groups > 1 and weight.shape[1] == 1:
        return "depthwise", flops
    return "pointwise" if math.prod(weight.shape[2:]) == 1 else "convolution", flops


def _distinct_bytes(tensor: Tensor) -> int:
    """A tensor's bytes in memory, which for a broadcast tensor are fewer than its shape implies."""
    if tensor.layout != torch.strided:
        return 0
    sides = (side for side, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return math.prod(sides) * tensor.element_size()
