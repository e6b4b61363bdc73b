"""Finding the state that training passes change, by running the model on two batches.

An attribute is state if its value after the second batch depends on whether the first came before.
An attribute that is only overwritten, such as a stored attention map, is not sent between nodes.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from splitcore.errors import SplitbedError
from splitcore.learning.compute_device import seed_generators
from splitcore.learning.cutting.equivalence import is_close
from splitcore.learning.split_model import scores_of
from splitcore.learning.state.encoding import ATTRIBUTES, EXTRA_STATE, decode, encode
from splitcore.learning.state.module_state import (
    StateTable,
    attributes,
    has_extra_state,
    qualified,
    restored,
)

_Values = dict[tuple[str, str], Tensor]
"""Encoded values, by (module path, attribute name)."""


def find_state(model: nn.Module, samples: Tensor) -> tuple[dict[str, list[str]], list[str]]:
    """Return each module's stateful attributes, and the tensors and extra state that change."""
    first, second = samples[:3], samples[-3:].flip(0)
    start, tensors = _values(model), {n: t.detach() for n, t in _tensors(model).items()}
    with restored(model):
        expected = _train_on(model, second, seed=1)
        alone = _values(model)
    with restored(model):
        _train_on(model, first, seed=0)
        _train_on(model, second, seed=1)
        after = _values(model)
        written = [n for n, t in _tensors(model).items() if not _same(t, tensors.get(n))]

    changed = [key for key in after if not _same(after[key], start.get(key))]
    written += [qualified(*key) for key in changed if key[1] == EXTRA_STATE]
    carried = [
        key
        for key in changed
        if key[1] != EXTRA_STATE
        and (not _same(after[key], alone.get(key)) or _is_flag(start.get(key), after[key]))
    ]
    # A list that only grows is a log, unless the scores depend on it.
    logs = [key for key in carried if _grows(alone.get(key), after[key])]
    for state in [key for key in carried if key not in logs], carried:
        by_module: dict[str, list[str]] = {}
        for path, name in state:
            by_module.setdefault(path, []).append(name)
        found = _after_reset(model, by_module, first, second)
        if all(is_close(*pair) for pair in zip(expected, found, strict=True)):
            return by_module, written
    raise SplitbedError(
        "model: its scores depend on state that no node can pass on, such as a global variable or "
        "an object of its own class; keep that state in a buffer, or in an attribute that is a "
        "number, a tensor, or a list or dict of those"
    )


def _after_reset(
    model: nn.Module, state: dict[str, list[str]], first: Tensor, second: Tensor
) -> Sequence[Tensor]:
    """The second batch's scores when only the known state is reset after the first batch."""
    tables = [(StateTable(model.get_submodule(p), names), ATTRIBUTES) for p, names in state.items()]
    tables += [
        (StateTable(model.get_submodule(path)), key)
        for path, key in _values(model)
        if key == EXTRA_STATE
    ]
    with restored(model):
        kept = [table[key] for table, key in tables]
        tensors = {name: t.detach().clone() for name, t in _tensors(model).items()}
        _train_on(model, first, seed=0)
        for (table, key), value in zip(tables, kept, strict=True):
            table[key] = value
        for name, tensor in _tensors(model).items():
            tensor.data = tensors.get(name, tensor.data)
            if tensor.grad_fn is not None:
                tensor.detach_()
        return _train_on(model, second, seed=1)


def _train_on(model: nn.Module, samples: Tensor, seed: int) -> Sequence[Tensor]:
    seed_generators(seed)
    output = scores_of(model(samples.clone()))
    outputs = output if isinstance(output, tuple | list) else [output]
    outputs = [value for value in outputs if isinstance(value, Tensor)]
    if roots := [value.square().mean() for value in outputs if value.requires_grad]:
        torch.autograd.backward(roots)
    model.zero_grad()
    return [value.detach() for value in outputs]


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _values(model: nn.Module) -> _Values:
    values = {}
    for path, module in model.named_modules():
        own: dict[str, Any] = attributes(module)
        own |= {EXTRA_STATE: module.get_extra_state()} if has_extra_state(module) else {}
        for name, value in own.items():
            # A tensor with a grad_fn is recomputed from the weights in each pass.
            if getattr(value, "grad_fn", None) is None:
                with suppress(TypeError):
                    values[path, name] = encode(value)
    return values


def _same(one: Tensor, other: Tensor | None) -> bool:
    return other is not None and torch.equal(one.to_dense(), other.to_dense())


def _is_flag(before: Tensor | None, after: Tensor) -> bool:
    values = [] if before is None else [decode(before), decode(after)]
    return bool(values) and all(isinstance(value, int) and value in (0, 1) for value in values)


def _grows(before: Tensor | None, after: Tensor) -> bool:
    return (
        before is not None and isinstance(decode(after), list | dict) and len(after) > len(before)
    )
