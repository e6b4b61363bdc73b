"""Reading, writing and restoring a module's mode, buffers, extra state and attributes."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from splitcore.learning.state.encoding import EXTRA_STATE, decode, encode

_TORCH_OWN = frozenset(vars(nn.Module()))
_MUTABLE = list, dict, Tensor, np.ndarray
_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


def start_training(model: nn.Module) -> None:
    """Call `train()`, but keep submodules that the user put in evaluation mode in that mode."""
    frozen = [module for module in model.modules() if model.training and not module.training]
    model.train()
    for module in frozen:
        module.training = False


@contextmanager
def evaluating(*models: nn.Module) -> Iterator[None]:
    """Temporarily put these models in evaluation mode."""
    modes = [(module, module.training) for model in models for module in model.modules()]
    for model in models:
        model.eval()
    try:
        yield
    finally:
        for model in models:
            model.train()  # an override may have more to undo than the flag
        for module, mode in modes:
            module.training = mode


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_pre_hooks or module._forward_hooks
    return bool(forward or module._backward_pre_hooks or module._backward_hooks)


def has_extra_state(module: nn.Module) -> bool:
    return type(module).get_extra_state is not nn.Module.get_extra_state


def attributes(module: nn.Module) -> dict[str, Any]:
    return {key: value for key, value in vars(module).items() if key not in _TORCH_OWN}


def qualified(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


class StateTable:
    """Reads and writes a module's extra state, or some of its attributes, in encoded form."""

    def __init__(self, module: nn.Module, names: Sequence[str] = ()) -> None:
        self._module, self._names = module, names

    def __getitem__(self, key: str) -> Tensor:
        module = self._module
        if key == EXTRA_STATE:
            return encode(module.get_extra_state())
        return encode({n: getattr(module, n) for n in self._names if hasattr(module, n)})

    def __setitem__(self, key: str, encoded: Tensor) -> None:
        state = decode(encoded, encoded.device)
        if key == EXTRA_STATE:
            self._module.set_extra_state(state)
            return
        for name in self._names:
            if name not in state:
                vars(self._module).pop(name, None)
        for name, value in state.items():
            _assign(self._module, name, value)


@contextmanager
def restored(*models: nn.Module, tensors: bool = True) -> Iterator[None]:
    """On exit, restore the modules' attributes and, if `tensors`, their parameters and buffers."""
    modules = list({*model.modules() for model in models})
    kept = [(m, attributes(m), dict(m._buffers), _mutable_contents(m)) for m in modules]
    own = {t for m in modules if tensors for t in (*m.parameters(False), *m.buffers(False))}
    contents = [(tensor, tensor.data, tensor.requires_grad) for tensor in own]
    for tensor, content, _ in contents:
        tensor.data = content.clone()
    try:
        yield
    finally:
        for tensor, content, requires_grad in contents:
            if tensor.grad_fn is not None:
                tensor.detach_()
            tensor.data, tensor.grad, tensor.requires_grad = content, None, requires_grad
        for module, values, buffers, mutable in kept:
            for key in attributes(module).keys() - values.keys():
                del vars(module)[key]
            vars(module).update(values)
            module._buffers.clear()
            module._buffers.update(buffers)
            now = _mutable_contents(module)
            for key, encoded in mutable.items():
                if key not in now or not torch.equal(now[key], encoded):
                    _assign(module, key, decode(encoded))


def _mutable_contents(module: nn.Module) -> dict[str, Tensor]:
    contents = {}
    for key, value in attributes(module).items():
        if isinstance(value, _MUTABLE + _GENERATORS):
            with suppress(TypeError):
                contents[key] = encode(value)
    return contents


def _assign(module: nn.Module, name: str, value: Any) -> None:
    """Set an attribute. A list or dict is updated in place, since a hook may refer to it."""
    match getattr(module, name, None), value:
        case list() as old, list():
            old[:] = value
        case dict() as old, dict():
            old.clear()
            old.update(value)
        case _:
            setattr(module, name, value)
