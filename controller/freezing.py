"""A planner's or estimator's state as JSON and arrays, and back. Nothing is pickled.

An object's state is what its `state_dict()` returns, if it has that and `load_state_dict`, and
otherwise its attributes. It is thawed into a freshly made object, which supplies whatever is code.
"""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch

from splitcore.errors import SplitbedError

Arrays = dict[str, NDArray[Any]]

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}


class Freezer:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._seen: dict[int, tuple[int, Any]] = {}
        """What is held in two places is frozen once, and thaws as one thing."""

    def freeze(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._seen and not isinstance(value, tuple):
            return ["same", self._seen[id(value)][0], None]
        self._seen.setdefault(id(value), (serial := len(self._seen), value))
        kind, content = self._contents(value, str(serial))
        return [kind, serial, content]

    def _contents(self, value: Any, key: str) -> tuple[str, Any]:
        kind, torch = type(value), sys.modules.get("torch")
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            self.arrays[key] = np.array(value, order="C")
            return "array" if isinstance(value, np.ndarray) else "scalar", None
        if torch and isinstance(value, torch.Tensor):
            self.arrays[key] = np.array(value.numpy(force=True), order="C")
            return "tensor", value.requires_grad
        if kind in _SEQUENCES.values():
            return kind.__name__, [self.freeze(each) for each in value]
        if kind in _MAPPINGS.values():
            return kind.__name__, [[self.freeze(each) for each in pair] for pair in value.items()]
        if callable(getattr(value, "load_state_dict", None)):
            return "own", self.freeze(value.state_dict())
        match value:
            case defaultdict():
                factory = getattr(value.default_factory, "__name__", "")
                return "defaultdict", [factory, self.freeze(dict(value))]
            case tuple():
                return "record", [kind.__module__, kind.__qualname__, self.freeze(list(value))]
            case bytes():
                return "bytes", value.hex()
            case deque():
                return "deque", self.freeze([list(value), value.maxlen])
            case slice():
                return "slice", self.freeze([value.start, value.stop, value.step])
            case np.random.Generator():
                return "generator", self.freeze(value.bit_generator.state)
            case random.Random():
                return "random", self.freeze(value.getstate())
        if callable(value) or isinstance(value, ModuleType) or not hasattr(value, "__dict__"):
            return "fresh", kind.__name__
        return "object", [kind.__module__, kind.__qualname__, self.freeze(dict(vars(value)))]


_ABSENT = sentinel("_ABSENT")


class Thawer:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._made: dict[int, Any] = {}

    def thaw(self, frozen: Any, fresh: Any = _ABSENT) -> Any:
        """`fresh` is what stands in its place in a newly made object, if anything does."""
        if not isinstance(frozen, list):
            return frozen
        kind, serial, content = frozen
        if kind != "same":
            self._made[serial] = self._built(kind, serial, content, fresh)
        return self._made[serial]

    def _built(self, kind: str, serial: int, content: Any, fresh: Any) -> Any:
        if kind in _SEQUENCES:
            old = dict(enumerate(fresh)) if isinstance(fresh, list | tuple) else {}
            return _SEQUENCES[kind](
                self.thaw(c, old.get(i, _ABSENT)) for i, c in enumerate(content)
            )
        if kind in _MAPPINGS:
            old = fresh if isinstance(fresh, dict) else {}
            made: dict[Any, Any] = _MAPPINGS[kind]()
            for frozen_key, value in content:
                key = self.thaw(frozen_key)
                made[key] = self.thaw(value, old.get(key, _ABSENT))
            return made
        match kind:
            case "array" | "scalar":
                array = self._arrays[str(serial)].copy()
                return array if kind == "array" else array[()]
            case "tensor":
                return _tensor(self._arrays[str(serial)], content, fresh)
            case "defaultdict":
                factory = getattr(fresh, "default_factory", None) or _FACTORIES.get(content[0])
                return defaultdict(factory, self.thaw(content[1], fresh))
            case "record":
                return tuple.__new__(_class(*content[:2]), self.thaw(content[2], fresh))
            case "bytes":
                return bytes.fromhex(content)
            case "deque" | "slice":
                return (deque if kind == "deque" else slice)(*self.thaw(content))
            case "generator":
                state = self.thaw(content)
                bits = getattr(np.random, state["bit_generator"])()
                bits.state = state
                return np.random.Generator(bits)
            case "random":
                (draws := random.Random()).setstate(self.thaw(content))
                return draws
            case "object":
                if type(fresh).__qualname__ != content[1]:
                    fresh = object.__new__(_class(*content[:2]))
                self._made[serial] = fresh
                vars(fresh).update(self.thaw(content[2], dict(vars(fresh))))
                return fresh
        if fresh is _ABSENT or fresh is None:
            raise _cannot("something that it made on the way" if kind == "own" else f"a {content}")
        if kind == "own":
            fresh.load_state_dict(self.thaw(content))
        return fresh


def _tensor(array: NDArray[Any], requires_grad: bool, fresh: Any) -> Any:
    """In place if it can be, since an optimizer may hold it."""
    tensor = torch.tensor(array)
    if isinstance(fresh, torch.Tensor) and fresh.requires_grad:
        fresh.data = tensor.to(fresh.device)
        return fresh
    return tensor.requires_grad_(requires_grad)


def _class(module: str, name: str) -> Any:
    found = getattr(sys.modules.get(module), name, None)
    if not isinstance(found, type) or module.partition(".")[0] in sys.stdlib_module_names:
        raise _cannot(f"a {name}")
    return found


def _cannot(what: str) -> SplitbedError:
    return SplitbedError(
        f"the planner or estimator held {what}, which a checkpoint cannot bring back; make it in "
        "__init__, or give the class state_dict() and load_state_dict()"
    )
