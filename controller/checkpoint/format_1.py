"""Reading the controller's state from a checkpoint of format 1.

A node is a JSON scalar or `[kind, number, content]`. That format stored objects by their module,
class and private attribute names. Here splitbed's names are only keys into tables.
"""

import datetime
import enum
import numbers
import pathlib
import random
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
lazy import torch

from controller.checkpoint import known_types
from controller.checkpoint.encoder import Arrays, Node
from controller.checkpoint.known_types import OUR_TYPES
from splitcore.errors import SplitbedError

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}
_CONSTANTS = (
    *(ModuleType, pathlib.PurePath, range, numbers.Number, re.Pattern),
    *(datetime.date, datetime.timedelta, np.dtype),
)
_OLD_PACKAGES = "controller", "splitcore"
_LABELS = {
    "Assignment": "assignment",
    "ByRole": "by-role",
    "Costs": "costs",
    "Estimates": "estimates",
    "Past": "past",
    "Situation": "situation",
    "EvenSecond": "planner even-second",
    **{name: f"estimator {name.lower()}" for name in ("Adaptive", "Hypercube", "Ucb")},
    **{
        name: f"planner {name.lower()}"
        for name in "Joint Alternating Matching Greedy Random Local Lscra Even Fixed".split()  # noqa: SIM905
    },
}


def _adaptive(roles: Any) -> Any:
    tables = "means", "weights", "counts", "unseen", "shift", "best_shift", "last", "sums"
    return [
        {name: getattr(role, f"_{name}") for name in tables}
        | {
            "contexts": list(role._rows),
            "noise": (role._noise.value, role._noise.count),
            "spread": (role._spread.value, role._spread.count),
            "doubts": role.doubts,
        }
        for role in roles
    ]


_STATE_DICTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "estimator adaptive": ("_roles", lambda roles: {"roles": _adaptive(roles)}),
    "estimator hypercube": ("_tables", lambda tables: {"roles": [t._cubes for t in tables]}),
    "estimator ucb": ("_means", lambda hypercube: hypercube.state_dict()),
}
"""By estimator: the attribute that held its state, and how that becomes its `state_dict`."""


class Reader:
    """Decodes the nodes of a format 1 checkpoint."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._made: dict[int, Any] = {}

    def read(self, node: Node, new: Any, path: str = "") -> Any:
        """`new` is what a newly made plug-in has in the node's place, or None."""
        if not isinstance(node, list):
            return node
        kind, number, content = node
        if kind != "same":
            self._made[number] = self._value(kind, number, content, new, path)
        return self._made[number]

    def _value(self, kind: str, number: int, content: Any, new: Any, path: str) -> Any:
        if kind in _SEQUENCES:
            old = dict(enumerate(new)) if isinstance(new, list | tuple) else {}
            items = (self.read(c, old.get(i), f"{path}[{i}]") for i, c in enumerate(content))
            return _SEQUENCES[kind](items)
        if kind in _MAPPINGS:
            old = new if isinstance(new, dict) else {}
            made: dict[Any, Any] = _MAPPINGS[kind]()
            for key_node, value in content:
                key = self.read(key_node, None, path)
                made[key] = self.read(value, old.get(key), f"{path}.{key}".lstrip("."))
            return made
        match kind:
            case "array" | "scalar":
                array = self._arrays[str(number)].copy()
                return array if kind == "array" else array[()]
            case "tensor":
                tensor = torch.tensor(self._arrays[str(number)])
                if isinstance(new, torch.Tensor) and new.requires_grad:  # an optimizer may hold it
                    new.data = tensor.to(new.device)
                    return new
                return tensor.requires_grad_(content)
            case "defaultdict":
                factory = getattr(new, "default_factory", None) or _FACTORIES.get(content[0])
                if content[0] and not factory:
                    raise _missing(path)
                return defaultdict(factory, self.read(content[1], new, path))
            case "record":
                module, name, items = content
                cls, fields = _class(module, name, new, path), self.read(items, new, path)
                return cls(*fields) if cls in known_types.LABELS else tuple.__new__(cls, fields)
            case "bytes":
                return bytes.fromhex(content)
            case "deque" | "slice":
                return (deque if kind == "deque" else slice)(*self.read(content, None, path))
            case "generator":
                state = self.read(content, None)
                bits = getattr(np.random, state["bit_generator"])()
                bits.state = state
                return np.random.Generator(bits)
            case "random":
                (draws := random.Random()).setstate(self.read(content, None))
                return draws
            case "object":
                return self._object(number, content, new, path)
            case "own" if new is not None:
                new.load_state_dict(self.read(content, None, path))
                return new
        if callable(new) or isinstance(new, _CONSTANTS) or known_types.is_resource(new):
            return new
        if type(new).__module__ == "torch" and content in ("device", "dtype"):
            return new
        raise _missing(path)

    def _object(self, number: int, content: Any, new: Any, path: str) -> Any:
        module, name, attributes = content
        if known_types.is_resource(new):
            return new
        if module.partition(".")[0] in _OLD_PACKAGES and name not in _LABELS:
            return SimpleNamespace(self.read(attributes, None, path))
        cls = _class(module, name, new, path)
        if issubclass(cls, enum.Enum):
            return cls(self.read(dict(attributes[2])["_value_"], None, path))
        if issubclass(cls, list | dict | set | deque):
            raise _missing(path)
        made = self._made[number] = new if type(new) is cls else object.__new__(cls)
        found = self.read(attributes, dict(vars(made)), path)
        base: Any = known_types.built_in_estimator(cls)
        if base is None or known_types.LABELS[base] not in _STATE_DICTS:
            vars(made).update(found)
            return made
        attribute, to_state_dict = _STATE_DICTS[known_types.LABELS[base]]
        state = to_state_dict(found.pop(attribute))
        found.pop("_work", None)  # corrections to the profile, which nothing uses now
        vars(made).update(found)
        base.__post_init__(made)
        made.load_state_dict(state)
        return made


def _class(module: str, name: str, new: Any, path: str) -> Any:
    package = module.partition(".")[0]
    if package in _OLD_PACKAGES and name in _LABELS:
        return OUR_TYPES[_LABELS[name]]
    if type(new).__qualname__ == name:
        return type(new)
    found = getattr(sys.modules.get(module), name, None)
    if not isinstance(found, type) or package in (*sys.stdlib_module_names, *_OLD_PACKAGES):
        raise _missing(path)
    return found


def _missing(path: str) -> SplitbedError:
    return SplitbedError(
        f"the splitbed that wrote this checkpoint did not save {path}, so the run cannot go on "
        "exactly; run its scenario.yaml again"
    )
