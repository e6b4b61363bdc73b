"""Decodes the nodes of encoder.py back into objects.

An object that a newly made plug-in also has is filled in place, so that whatever else refers to it
sees the restored state. The only functions called are the user's own and the safe constructors.
"""

import enum
import itertools
import types
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
lazy import torch

from controller.checkpoint import known_types
from controller.checkpoint.encoder import Arrays, Node
from controller.checkpoint.functions import Position, Sources
from controller.checkpoint.known_types import OUR_TYPES
from splitcore.errors import SplitbedError


class _Slot(NamedTuple):
    """The identity of the value that is being decoded."""

    number: int = -1
    origin: str | None = None


class Decoder:
    """Has a `_read_KIND` method for each kind of node. `originals` are the new plug-ins' values."""

    def __init__(
        self,
        arrays: Arrays,
        originals: Mapping[str, Any],
        is_users: Callable[[Any], bool],
        sources: Sources,
    ) -> None:
        self._arrays, self._originals = arrays, originals
        self._is_users, self._sources = is_users, sources
        self._made: dict[int, Any] = {}
        self._storages: dict[str, Any] = {}

    def decode(self, node: Node) -> Any:
        if not isinstance(node, list):
            return node
        if node[0] == "same":
            return self._made[node[1]]
        slot, (kind, *content) = (
            (_Slot(*node[1:3]), node[3]) if node[0] == "new" else (_Slot(), node)
        )
        return self._keep(slot, getattr(self, f"_read_{kind}")(slot, *content))

    def _keep[T](self, slot: _Slot, value: T) -> T:
        """Register a value by its number, before decoding any contents that may refer to it."""
        self._made[slot.number] = value
        return value

    def _original(self, slot: _Slot, cls: type) -> Any:
        found = self._originals.get(slot.origin or "")
        return found if type(found) is cls else None

    def _required(self, slot: _Slot) -> Any:
        if slot.origin is None or slot.origin not in self._originals:
            raise SplitbedError(f"the checkpoint needs {slot.origin}, but __init__ did not make it")
        return self._originals[slot.origin]

    def _items(self, nodes: list[Node]) -> list[Any]:
        return [self.decode(node) for node in nodes]

    def _attributes(self, nodes: dict[str, Node]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _read_tuple(self, _: _Slot, items: list[Node]) -> Any:
        return tuple(self._items(items))

    def _read_list(self, slot: _Slot, items: list[Node]) -> Any:
        original = self._original(slot, list)
        made: list[Any] = self._keep(slot, [] if original is None else original)
        made[:] = self._items(items)
        return made

    def _read_dict(self, slot: _Slot, pairs: list[Node]) -> Any:
        original = self._original(slot, dict)
        made: dict[Any, Any] = self._keep(slot, {} if original is None else original)
        content = [(self.decode(key), self.decode(value)) for key, value in pairs]
        made.clear()
        made.update(content)
        return made

    def _read_proxy(self, slot: _Slot, pairs: list[Node]) -> Any:
        return types.MappingProxyType(self._read_dict(_Slot(), pairs))

    def _read_bytes(self, _: _Slot, key: str) -> Any:
        return self._arrays[key].tobytes()

    def _read_ours(self, _: _Slot, label: str) -> Any:
        return OUR_TYPES[label]

    def _read_record(self, _: _Slot, label: str, fields: dict[str, Node]) -> Any:
        return OUR_TYPES[label](**self._attributes(fields))

    def _read_global(self, _: _Slot, module: str, name: str) -> Any:
        return known_types.find(module, name)

    def _read_original(self, slot: _Slot, file_position: int | None) -> Any:
        if file_position is not None:
            self._required(slot).seek(file_position)
        return self._required(slot)

    def _read_own(self, slot: _Slot, state: Node) -> Any:
        made = self._keep(slot, self._required(slot))
        made.load_state_dict(self.decode(state))
        return made

    def _read_estimator(self, slot: _Slot, kind: Node, attributes: Node, state: Node) -> Any:
        cls = self.decode(kind)
        made = self._keep(slot, self._original(slot, cls) or object.__new__(cls))
        vars(made).update(self._attributes(attributes))
        base: Any = known_types.built_in_estimator(cls)
        base.__post_init__(made)
        made.load_state_dict(self.decode(state))
        return made

    def _read_enum(self, _: _Slot, kind: Node, value: Node) -> Any:
        if not issubclass(cls := self.decode(kind), enum.Enum):
            raise TypeError(f"{cls} is no enum")
        return cls(self.decode(value))

    def _read_weakref(self, _: _Slot, target: Node) -> Any:
        found = self.decode(target)
        return weakref.ref(set() if found is None else found)

    def _read_count(self, _: _Slot, arguments: list[float]) -> Any:
        return itertools.count(*arguments)

    def _read_cell(self, slot: _Slot, content: list[Node]) -> Any:
        original = self._original(slot, types.CellType)
        cell = self._keep(slot, types.CellType() if original is None else original)
        for node in content:
            cell.cell_contents = self.decode(node)
        return cell

    def _read_function(
        self, slot: _Slot, module_name: str, position: Position, cells: Node, rest: list[Node]
    ) -> Any:
        code = self._sources.code(module := known_types.find(module_name), position)
        # The cells exist before their contents, which may include this function.
        closure = tuple(self._empty_cell(node) for node in cells.values())
        made = self._keep(slot, types.FunctionType(code, vars(module), closure=closure))
        for cell, node in zip(closure, cells.values(), strict=True):
            for content in node[3][1] if node[0] == "new" else ():
                cell.cell_contents = self.decode(content)
        made.__defaults__, made.__kwdefaults__, attributes = self._items(rest)
        vars(made).update(attributes)
        return made

    def _empty_cell(self, node: Node) -> Any:
        if node[0] == "same":
            return self._made[node[1]]
        return self._read_cell(_Slot(*node[1:3]), [])

    def _read_method(self, _: _Slot, owner: Node, name: str) -> Any:
        return getattr(self.decode(owner), name)

    def _read_object(self, slot: _Slot, how: str, *content: Node) -> Any:
        constructor, arguments, keywords, items, pairs, form, state = content
        make, arguments = self.decode(constructor), self._items(arguments)
        keywords = self._attributes(keywords)
        if how == "call":
            if not (known_types.is_safe_constructor(make) or self._is_users(make)):
                raise SplitbedError(f"the checkpoint asks to call {make!r}, which is not allowed")
            made = make(*arguments)
        elif arguments or keywords or (made := self._original(slot, make)) is None:
            made = make.__new__(make, *arguments, **keywords)
        else:
            _empty(made)
        self._keep(slot, made)
        for item in self._items(items):
            made.append(item)
        for key, value in map(self._items, pairs):
            made[key] = value
        state = self._attributes(state) if form == "attributes" else self.decode(state)
        if state is not None and hasattr(type(made), "__setstate__"):
            made.__setstate__(state)
        elif state:
            _set_attributes(made, state)
        return made

    def _read_dtype(self, _: _Slot, description: Node) -> Any:
        return np.lib.format.descr_to_dtype(self.decode(description))

    def _read_scalar(self, _: _Slot, array: Node) -> Any:
        return self.decode(array)[()]

    def _read_objects(self, slot: _Slot, shape: list[int], items: list[Node]) -> Any:
        made = self._keep(slot, np.empty(shape, object))
        for index, item in zip(np.ndindex(*shape), self._items(items), strict=True):
            made[index] = item
        return made

    def _read_array(self, _: _Slot, dtype: Node, shape: Any, writeable: bool, *rest: Any) -> Any:
        (key, order), dtype = rest, self._plain_dtype(dtype)
        made = np.ndarray(shape, dtype, self._arrays[key], order=order).copy(order)
        made.flags.writeable = writeable
        return made

    def _read_view(self, _: _Slot, dtype: Node, shape: Any, writeable: bool, *rest: Any) -> Any:
        (base, offset, strides), dtype = rest, self._plain_dtype(dtype)
        made = np.ndarray(shape, dtype, self.decode(base), offset, strides)
        made.flags.writeable &= writeable
        return made

    def _plain_dtype(self, node: Node) -> Any:
        if (dtype := self.decode(node)).hasobject:
            raise TypeError("bytes cannot be read as objects")
        return dtype

    def _read_tensor(self, slot: _Slot, key: str, *content: Node) -> Any:
        (dtype, device), layout, (is_parameter, requires_grad), grad, attributes = content
        if key not in self._storages:
            self._storages[key] = torch.tensor(self._arrays[key], device=device).untyped_storage()
        made = torch.empty(0, dtype=getattr(torch, dtype), device=device)
        made.set_(self._storages[key], *layout)
        made = self._keep(slot, torch.nn.Parameter(made, False) if is_parameter else made)
        if (original := self._original(slot, type(made))) is not None and original.requires_grad:
            original.data = made.data  # an object with its own state_dict may hold it too
            made = self._keep(slot, original)
        made.requires_grad_(requires_grad).grad = self.decode(grad)
        vars(made).update(self._attributes(attributes))
        return made


def _empty(made: Any) -> None:
    """Remove what `__init__` put in. A class that chooses its state keeps what it leaves out."""
    if isinstance(made, list | dict):
        made.clear()
    cls: Any = type(made)
    if cls.__getstate__ is object.__getstate__:
        state = made.__getstate__()
        for name in state[1] if isinstance(state, tuple) else ():
            with suppress(AttributeError):
                object.__delattr__(made, name)
        getattr(made, "__dict__", {}).clear()


def _set_attributes(made: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(getattr(type(made), name, None), types.MemberDescriptorType):
            object.__setattr__(made, name, value)
        else:
            vars(made)[name] = value
