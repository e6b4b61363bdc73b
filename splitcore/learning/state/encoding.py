"""Encodes a module's Python state as a byte tensor, which is sent and saved like a buffer.

The bytes are a safetensors file with the state's tensors and a JSON tree. Nothing is pickled.
"""

import json
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

ENCODED_MARK = ":"
"""Marks a name in a dict of weights as that of encoded state."""
EXTRA_STATE, ATTRIBUTES = f"{ENCODED_MARK}extra_state", f"{ENCODED_MARK}attributes"


def is_encoded(name: str) -> bool:
    return name.endswith((EXTRA_STATE, ATTRIBUTES))


def encode(value: Any) -> Tensor:
    """Encode `value` as a uint8 tensor. An unsupported type raises TypeError with its name."""
    tensors: dict[str, Tensor] = {}
    tensors["tree"] = _as_tensor(json.dumps(_to_tree(value, tensors)).encode())
    return _as_tensor(safetensors.torch.save(tensors))


def decode(encoded: Tensor, device: torch.device | None = None) -> Any:
    tensors = safetensors.torch.load(encoded.numpy(force=True).tobytes())
    return _from_tree(json.loads(tensors["tree"].numpy().tobytes()), tensors, device)


def mean_of_encoded(copies: Sequence[tuple[Tensor, float]]) -> Tensor:
    """Numbers and tensors are averaged. Anything else is taken from the first copy."""
    sample_counts = np.array([num_samples for _, num_samples in copies], dtype=float)
    return encode(
        _mean([decode(item) for item, _ in copies], (sample_counts / sample_counts.sum()).tolist())
    )


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _to_tree(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case np.generic():
            return _to_tree(value.item(), tensors)
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray():
            return ["array", _to_tree(torch.from_numpy(value.copy()), tensors)]
        case Tensor(layout=torch.strided, is_meta=False) if not isinstance(value, nn.Parameter):
            copy = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            tensors[key := str(len(tensors))] = copy
            return ["tensor", key]
        case list() | tuple() if type(value) in (list, tuple):
            return [type(value).__name__, [_to_tree(item, tensors) for item in value]]
        case dict():
            return ["dict", [_to_tree(pair, tensors) for pair in value.items()]]
        case torch.Generator():
            return ["torch.Generator", _to_tree(value.get_state(), tensors)]
        case np.random.Generator(bit_generator=np.random.PCG64()):
            return ["numpy.Generator", _to_tree(value.bit_generator.state, tensors)]
        case np.random.RandomState():
            return ["numpy.RandomState", _to_tree(value.get_state(), tensors)]
        case random.Random() if type(value) is random.Random:
            return ["random.Random", _to_tree(value.getstate(), tensors)]
    raise TypeError(type(value).__name__)


def _from_tree(tree: Any, tensors: dict[str, Tensor], device: torch.device | None) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content = tree
    if kind == "tensor":
        return tensors[content].to(device, copy=True)
    if kind in ("list", "tuple", "dict"):
        items = [_from_tree(item, tensors, device) for item in content]
        return items if kind == "list" else tuple(items) if kind == "tuple" else dict(items)
    state = _from_tree(content, tensors, None)
    result: Any
    match kind:
        case "array":
            result = state.numpy()
        case "torch.Generator":
            result = torch.Generator().set_state(state)
        case "numpy.Generator":
            (result := np.random.default_rng()).bit_generator.state = state
        case "numpy.RandomState":
            (result := np.random.RandomState()).set_state(state)
        case _:
            (result := random.Random()).setstate(state)
    return result


def _mean(values: list[Any], fractions: list[float]) -> Any:
    first = values[0]
    if any(_structure(value) != _structure(first) for value in values):
        return first
    match first:
        case dict():
            return {key: _mean([value[key] for value in values], fractions) for key in first}
        case list() | tuple():
            return type(first)(_mean(list(item), fractions) for item in zip(*values, strict=True))
        case np.ndarray():
            return _mean(list(map(torch.from_numpy, values)), fractions).numpy()
        case Tensor() if not all(torch.equal(first, value) for value in values):
            wide = torch.promote_types(first.dtype, torch.float64)
            mean: Any = sum(
                v.to(wide) * fraction for v, fraction in zip(values, fractions, strict=True)
            )
            is_count = not (first.is_floating_point() or first.is_complex())
            return (mean.round() if is_count else mean).to(first.dtype)
        case int() | float() if any(value != first for value in values):
            mean = sum(value * fraction for value, fraction in zip(values, fractions, strict=True))
            return mean if isinstance(first, float) else type(first)(round(mean))
    return first


def _structure(value: Any) -> object:
    size = len(value) if isinstance(value, list | tuple) else getattr(value, "shape", None)
    return type(value), list(value) if isinstance(value, dict) else size
