"""Seeding the random generators that a user's dataset may draw from, and restoring them."""

import gc
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

_KINDS = torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MAX_OBJECTS = 200_000
_MAX_MEMBERS = 1000
"""Members searched per container. A longer container holds samples, not transforms."""


class Generators:
    """The global generators of torch, NumPy and Python, and those that the `owners` hold."""

    def __init__(self, *owners: object) -> None:
        self._own = list(_find_generators(owners))
        self._all: list[Any] = [torch.default_generator, np.random, random, *self._own]

    def seed(self, seed: int) -> None:
        """Seed every generator. `seed` must be below 2**32."""
        self.seed_own(seed)
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)

    def seed_own(self, seed: int) -> None:
        for number, generator in enumerate(self._own, 1):
            own = (seed + number * 0x9E3779B9) % 2**32
            if isinstance(generator, torch.Generator):
                generator.manual_seed(own)
            elif isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(own).state
            else:
                generator.seed(own)

    def position(self) -> int:
        """A number that changes whenever one of the generators is drawn from."""
        with np.printoptions(threshold=sys.maxsize):
            states = (np.asarray(s) if torch.is_tensor(s) else s for s in map(_state, self._all))
            return hash(repr(list(states)))

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with self.restored():
            self.seed(seed)
            yield

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Restore all states on exit. Meanwhile, new unseeded NumPy generators seed from
        `random`."""
        saved = [_state(generator) for generator in self._all]
        entropy = vars(np.random.bit_generator)
        from_the_system, entropy["randbits"] = entropy["randbits"], random.getrandbits
        try:
            yield
        finally:
            entropy["randbits"] = from_the_system
            for generator, state in zip(self._all, saved, strict=True):
                if isinstance(generator, np.random.BitGenerator):
                    generator.state = state
                else:
                    (getattr(generator, "set_state", None) or generator.setstate)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return (getattr(generator, "get_state", None) or generator.getstate)()


def _find_generators(owners: Iterable[object]) -> Iterator[Any]:
    """The generators reachable from `owners`, breadth first so all processes agree on the order."""
    waiting, seen = deque(owners), dict[int, object]()
    while waiting and len(seen) < _MAX_OBJECTS:
        if id(value := waiting.popleft()) in seen:
            continue
        seen[id(value)] = value
        if not issubclass(type(value), _KINDS):
            waiting.extend(_members(value)[:_MAX_MEMBERS])
        elif not isinstance(value, random.SystemRandom):
            yield value


def _members(value: object) -> list[Any]:
    """The objects that `value` refers to. In libraries, only instances and closures are
    searched."""
    if isinstance(value, FunctionType):
        held = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
        return held + ([value.__globals__] if _is_user_namespace(value.__globals__) else [])
    if isinstance(value, ModuleType):
        return [vars(value)] if _is_user_namespace(vars(value)) else []
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        if module is not None and not _is_user_namespace(vars(module)):
            return []
        return [*vars(value).values(), *value.__bases__]
    if type(value) is dict:
        return [each for key, each in value.items() if not str(key).startswith("__")]
    return gc.get_referents(value)


def _is_user_namespace(namespace: dict[str, Any]) -> bool:
    file, package = namespace.get("__file__"), namespace.get("__package__") or ""
    ours = package.partition(".")[0] in ("splitbed", "splitcore")
    return isinstance(file, str) and not file.startswith(_LIBRARIES) and not ours
