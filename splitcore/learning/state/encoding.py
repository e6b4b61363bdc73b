"""A module's Python state as one tensor of bytes, so that it travels and is saved like a buffer.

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
"""In a weight's name, it says that the tensor is encoded state."""
EXTRA_STATE, ATTRIBUTES = f"{ENCODED_MARK}extra_state", f"{ENCODED_MARK}attributes"


def is_encoded(name: str) -> bool:
    return name.endswith((EXTRA_STATE, ATTRIBUTES))


def encode(value: Any) -> Tensor:
    """Raises TypeError, with the type's name, for a value that it cannot hold."""
    tensors: dict[str, Tensor] = {}
    tensors["tree"] = _as_tensor(json.dumps(_tree(value, tensors)).encode())
    return _as_tensor(safetensors.torch.save(tensors))


def decode(encoded: Tensor, device: torch.device | None = None) -> Any:
    tensors = safetensors.torch.load(encoded.numpy(force=True).tobytes())
    return _value(json.loads(tensors["tree"].numpy().tobytes()), tensors, device)


def mean_of_encoded(copies: Sequence[tuple[Tensor, float]]) -> Tensor:
    """Numbers and tensors are averaged. Anything else is taken from the first copy."""
    masses = np.array([mass for _, mass in copies], dtype=float)
    return encode(_mean([decode(each) for each, _ in copies], (masses / masses.sum()).tolist()))


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _tree(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case np.generic():
            return _tree(value.item(), tensors)
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray():
            return ["array", _tree(torch.from_numpy(value.copy()), tensors)]
        case Tensor(layout=torch.strided, is_meta=False) if not isinstance(value, nn.Parameter):
            copy = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            tensors[key := str(len(tensors))] = copy
            return ["tensor", key]
        case list() | tuple() if type(value) in (list, tuple):
            return [type(value).__name__, [_tree(each, tensors) for each in value]]
        case dict():
            return ["dict", [_tree(pair, tensors) for pair in value.items()]]
        case torch.Generator():
            return ["torch.Generator", _tree(value.get_state(), tensors)]
        case np.random.Generator(bit_generator=np.random.PCG64()):
            return ["numpy.Generator", _tree(value.bit_generator.state, tensors)]
        case np.random.RandomState():
            return ["numpy.RandomState", _tree(value.get_state(), tensors)]
        case random.Random() if type(value) is random.Random:
            return ["random.Random", _tree(value.getstate(), tensors)]
    raise TypeError(type(value).__name__)


def _value(tree: Any, tensors: dict[str, Tensor], device: torch.device | None) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content = tree
    if kind == "tensor":
        return tensors[content].to(device, copy=True)
    if kind in ("list", "tuple", "dict"):
        items = [_value(each, tensors, device) for each in content]
        return items if kind == "list" else tuple(items) if kind == "tuple" else dict(items)
    state = _value(content, tensors, None)
    made: Any
    match kind:
        case "array":
            made = state.numpy()
        case "torch.Generator":
            made = torch.Generator().set_state(state)
        case "numpy.Generator":
            (made := np.random.default_rng()).bit_generator.state = state
        case "numpy.RandomState":
            (made := np.random.RandomState()).set_state(state)
        case _:
            (made := random.Random()).setstate(state)
    return made


def _mean(values: list[Any], shares: list[float]) -> Any:
    first = values[0]
    if any(_form(value) != _form(first) for value in values):
        return first
    match first:
        case dict():
            return {key: _mean([value[key] for value in values], shares) for key in first}
        case list() | tuple():
            return type(first)(_mean(list(each), shares) for each in zip(*values, strict=True))
        case np.ndarray():
            return _mean(list(map(torch.from_numpy, values)), shares).numpy()
        case Tensor() if not all(torch.equal(first, value) for value in values):
            wide = torch.promote_types(first.dtype, torch.float64)
            mean: Any = sum(v.to(wide) * share for v, share in zip(values, shares, strict=True))
            is_count = not (first.is_floating_point() or first.is_complex())
            return (mean.round() if is_count else mean).to(first.dtype)
        case int() | float() if any(value != first for value in values):
            mean = sum(value * share for value, share in zip(values, shares, strict=True))
            return mean if isinstance(first, float) else type(first)(round(mean))
    return first


def _form(value: Any) -> object:
    size = len(value) if isinstance(value, list | tuple) else getattr(value, "shape", None)
    return type(value), list(value) if isinstance(value, dict) else size
