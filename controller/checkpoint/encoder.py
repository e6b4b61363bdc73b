"""An object graph as JSON and byte arrays, by Python's `__reduce_ex__` protocol.

A node is a JSON scalar or `[kind, ...]`. A value with an identity is wrapped as
`["new", number, origin, node]`, and later references to it are `["same", number]`. `origin` is the
path at which a newly made plug-in has that object, or null. decoder.py has a method for each kind.
"""

import ast
import copyreg
import dataclasses
import enum
import io
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.checkpoint import known_types
from controller.checkpoint.functions import Sources
from controller.checkpoint.known_types import LABELS

type Node = Any
Arrays = dict[str, NDArray[Any]]

_SCALARS = frozenset({type(None), bool, int, float, str})
_NEW_OBJECT = vars(copyreg)["__newobj__"], vars(copyreg)["__newobj_ex__"]
_METHODS = types.MethodType, types.BuiltinMethodType, types.MethodWrapperType


class Encoder:
    """Encodes values as nodes, and collects their binary content in `arrays`."""

    def __init__(
        self, origins: Mapping[int, str] | None, is_users: Callable[[Any], bool], sources: Sources
    ) -> None:
        """`origins` has paths by object id. None means that the graph is itself newly made."""
        self._origins, self._is_users, self._sources = origins, is_users, sources
        self.arrays: Arrays = {}
        self.objects: dict[str, Any] = {}
        """Every encoded object that has an identity, by path."""
        self.problems: list[str] = []
        """Each value that cannot be restored, as its path and the reason."""
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._storages: dict[tuple[int, int], tuple[str, Any]] = {}

    def encode(self, value: Any, path: str) -> Node:
        if type(value) in _SCALARS:
            return value
        if type(value) is tuple:
            return ["tuple", self._items(value, path)]
        if isinstance(value, enum.IntEnum) and known_types.is_ours(type(value).__module__):
            return int(value)  # part of the seed of `situation.draws`
        if id(value) in self._numbers:
            return ["same", self._numbers[id(value)][0]]
        self._numbers[id(value)] = (number := len(self._numbers)), value
        self.objects.setdefault(path, value)
        origin = path if self._origins is None else self._origins.get(id(value))
        try:
            return ["new", number, origin, self._node(value, path, origin is not None)]
        except Exception as error:  # the user's __reduce__ or state_dict may raise anything
            reason = error if isinstance(error, _Unsupported) else _describe(value)
            self.problems.append(f"{path} ({reason})")
            return None

    def _items(self, values: Iterable[Any], path: str) -> list[Node]:
        return [
            each if type(each) in _SCALARS else self.encode(each, f"{path}[{index}]")
            for index, each in enumerate(values)
        ]

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], path: str) -> list[Node]:
        nodes = []
        for index, (key, value) in enumerate(pairs):
            place = f"{path}[{repr(key) if type(key) in _SCALARS else f'entry {index}'}]"
            nodes.append([self.encode(key, f"{place}.key"), self.encode(value, place)])
        return nodes

    def _attributes(self, attributes: Mapping[str, Any], path: str) -> dict[str, Node]:
        return {name: self.encode(each, f"{path}.{name}") for name, each in attributes.items()}

    def _stored(self, content: NDArray[np.uint8] | bytes) -> str:
        self.arrays[key := str(len(self.arrays))] = np.frombuffer(content, np.uint8)
        return key

    def _node(self, value: Any, path: str, is_original: bool) -> Node:
        cls, torch = type(value), sys.modules.get("torch")
        if cls is list:
            return ["list", self._items(value, path)]
        if cls is dict:
            return ["dict", self._pairs(value.items(), path)]
        if cls is bytes:
            return ["bytes", self._stored(value)]
        if cls is np.ndarray:
            return self._array(value, path)
        if torch and cls in (torch.Tensor, torch.nn.Parameter):
            return self._tensor(value, path)
        if isinstance(value, type) and value in LABELS:
            return ["ours", LABELS[value]]
        if cls in LABELS and isinstance(value, tuple):
            fields = zip(cls._fields, value, strict=True)
            return ["record", LABELS[cls], self._attributes(dict(fields), path)]
        if name := _global_name(value):
            return ["global", *name]
        if known_types.is_resource(value) or isinstance(value, type):
            if is_original:
                reads = isinstance(value, io.IOBase) and not value.closed and value.readable()
                return ["original", value.tell() if reads and value.seekable() else None]
            if cls.__module__ != "logging":
                raise _Unsupported(f"{_describe(value)} that was not made in __init__")
        if is_original and _is_only_code(value):
            return ["original", None]
        if base := known_types.built_in_estimator(cls):
            return self._estimator(value, base, path)
        if is_original and _has_own_state_dict(cls):
            return ["own", self._own_state(value, path)]
        return self._special(value, path) or self._reduced(value, path)

    def _own_state(self, value: Any, path: str) -> Node:
        try:
            state = value.state_dict()
        except Exception as error:
            if self._origins is None:  # it may need what the first round makes
                return None
            raise _Unsupported(f"its state_dict() raised {error!r}") from None
        return self.encode(state, f"{path}.state_dict()")

    def _estimator(self, value: Any, base: Any, path: str) -> Node:
        """A built-in's options and `state_dict`, and whatever a user's subclass adds."""
        options = {field.name for field in dataclasses.fields(base)}
        internal = {*vars(base()), "world"} - options
        attributes = {name: each for name, each in vars(value).items() if name not in internal}
        return [
            "estimator",
            self.encode(type(value), f"{path}.__class__"),
            self._attributes(attributes, path),
            self.encode(value.state_dict(), f"{path}.state_dict()"),
        ]

    def _special(self, value: Any, path: str) -> Node:
        """Encode a value that `__reduce_ex__` covers only by an unsafe call, or not at all."""
        match value:
            case np.generic():
                return ["scalar", self._array(np.array(value), path)]
            case np.dtype():
                return ["dtype", self.encode(np.lib.format.dtype_to_descr(value), f"{path}.descr")]
            case enum.Enum():
                return ["enum", *self._items((type(value), value.value), path)]
            case types.MappingProxyType():
                return ["proxy", self._pairs(value.items(), path)]
            case weakref.ref():
                return ["weakref", self.encode(value(), f"{path}()")]
            case itertools.count():
                return ["count", ast.literal_eval(f"[{repr(value).removeprefix('count(')[:-1]}]")]
            case types.CellType():
                with suppress(ValueError):  # an empty cell
                    return ["cell", [self.encode(value.cell_contents, f"{path}.value")]]
                return ["cell", []]
            case types.FunctionType():
                module = known_types.find(value.__globals__["__name__"])
                names = value.__code__.co_freevars
                cells = dict(zip(names, value.__closure__ or (), strict=True))
                rest = value.__defaults__, value.__kwdefaults__, vars(value)
                place = module.__name__, self._sources.position(module, value)
                return ["function", *place, self._attributes(cells, path), self._items(rest, path)]
        if isinstance(value, _METHODS):
            return ["method", self.encode(value.__self__, f"{path}.__self__"), value.__name__]
        return None

    def _reduced(self, value: Any, path: str) -> Node:
        cls = type(value)
        if known_types.is_ours(cls.__module__) and cls not in LABELS and not self._is_users(cls):
            raise _Unsupported(f"{_describe(value)}, which is internal to splitbed")
        reducer = copyreg.dispatch_table.get(cls)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            if known_types.find(cls.__module__, reduced) is not value:
                raise LookupError(reduced)
            return ["global", cls.__module__, reduced]
        padded: list[Any] = [*reduced, None, None, None, None]
        make, arguments, state, items, pairs, setter = padded[:6]
        if make in _NEW_OBJECT:
            how, make, arguments = "allocate", arguments[0], arguments[1:]
            arguments, keywords = arguments if reduced[0] is _NEW_OBJECT[1] else (arguments, {})
        elif known_types.is_safe_constructor(make) or self._is_users(make):
            how, keywords = "call", {}
        else:
            raise _Unsupported(_describe(value))
        if setter is not None:
            raise _Unsupported(_describe(value))
        return [
            "object",
            how,
            self.encode(make, f"{path}.__class__"),
            self._items(arguments, f"{path}.arguments"),
            self._attributes(keywords, f"{path}.arguments"),
            self._items(items or (), path),
            self._pairs(pairs or (), path),
            *self._state(value, state, path),
        ]

    def _state(self, value: Any, state: Any, path: str) -> tuple[str, Node]:
        if isinstance(state, dict) and all(type(name) is str for name in state):
            return "attributes", self._attributes(state, path)
        if state is None or hasattr(type(value), "__setstate__"):
            return "value", self.encode(state, f"{path}.state")
        attributes, slots = state
        return "attributes", self._attributes((attributes or {}) | slots, path)

    def _array(self, array: NDArray[Any], path: str) -> Node:
        """A view is restored as a view, so that writes to either array still reach the other."""
        if array.dtype.kind == "O":
            return ["objects", array.shape, self._items(array.flat, path)]
        if array.dtype.hasobject:
            raise _Unsupported(f"an array of {array.dtype}")
        layout = self.encode(array.dtype, f"{path}.dtype"), array.shape, array.flags.writeable
        if type(base := array.base) is np.ndarray and base.flags.forc and array.size:
            offset = array.ctypes.data - base.ctypes.data
            return ["view", *layout, self.encode(base, f"{path}.base"), offset, array.strides]
        order: Any = "F" if array.flags.fnc else "C"
        return ["array", *layout, self._stored(array.tobytes(order)), order]

    def _tensor(self, tensor: Any, path: str) -> Node:
        torch = sys.modules["torch"]
        if tensor.grad_fn and _awaits_backward(tensor.grad_fn):
            raise _Unsupported("a tensor with an autograd graph; detach it")
        if tensor.is_quantized or tensor.is_conj() or tensor.is_neg() or tensor._backward_hooks:
            raise _Unsupported("a quantized, conjugated or hooked tensor")
        storage = tensor.untyped_storage()
        if (key := (storage.data_ptr(), storage.nbytes())) not in self._storages:
            content = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy().tobytes()
            self._storages[key] = self._stored(content), storage
        return [
            "tensor",
            self._storages[key][0],
            [str(tensor.dtype).removeprefix("torch."), str(tensor.device)],
            [tensor.storage_offset(), list(tensor.shape), tensor.stride()],
            [type(tensor) is torch.nn.Parameter, tensor.is_leaf and tensor.requires_grad],
            self.encode(tensor.grad if tensor.is_leaf else None, f"{path}.grad"),
            self._attributes(vars(tensor), path),
        ]


class _Unsupported(Exception):
    pass


def _describe(value: object) -> str:
    return f"an object of type {type(value).__qualname__}"


def _global_name(value: Any) -> tuple[str, str] | None:
    if isinstance(value, types.ModuleType):
        return None if known_types.is_ours(value.__name__) else (value.__name__, "")
    if not callable(value):
        return None
    module = getattr(value, "__module__", None) or "builtins"
    for name in getattr(value, "__qualname__", ""), getattr(value, "__name__", ""):
        with suppress(LookupError):
            if name and known_types.find(module, name) is value:
                return module, name
    return None


def _is_only_code(value: Any) -> bool:
    """A module, a cached function, or a function that has no closure and so no state."""
    if isinstance(value, types.FunctionType):
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value))
    is_cached = callable(value) and hasattr(type(value), "cache_info")
    return is_cached or isinstance(value, types.ModuleType | types.MethodDescriptorType)


def _has_own_state_dict(cls: Any) -> bool:
    """PyTorch's own methods leave out plain attributes, so its objects are saved whole."""
    methods = [getattr(cls, name, None) for name in ("state_dict", "load_state_dict")]
    return all(methods) and not str(methods[0].__module__).startswith("torch.")


def _awaits_backward(grad_fn: Any) -> bool:
    """False once `backward` has freed the graph, after which only the tensor's value matters."""
    waiting, seen = [grad_fn], {grad_fn, None}
    while waiting:
        node = waiting.pop()
        try:
            for name in (each for each in dir(node) if each.startswith("_saved_")):
                getattr(node, name)
        except RuntimeError:
            return False
        waiting += (new := {each for each, _ in node.next_functions} - seen)
        seen |= new
    return True
