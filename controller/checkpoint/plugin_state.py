"""Saving and restoring the controller's state, with the planner and the estimator in it.

A built-in's state is its `state_dict()`. A user's plug-in is saved whole, unless it has that method
too. With it go the variables of its classes and modules, and the global random generators.
"""

import inspect
import json
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import torch

from controller.checkpoint.decoder import Decoder
from controller.checkpoint.encoder import Arrays, Encoder, Node
from controller.checkpoint.functions import Sources
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles

_SMALL_BYTES = 2**20
_PLAIN_PACKAGES = "builtins", "collections", "itertools", "numpy", "random", "torch", "types"
"""A module variable that is large, or from another library, is saved only once it has changed."""


class UnsavableState(SplitbedError):
    """A plug-in holds values that a checkpoint could not restore exactly."""

    def __init__(self, problems: list[str]) -> None:
        more = f" and {len(problems) - 3} more" if len(problems) > 3 else ""
        super().__init__(
            f"{', '.join(problems[:3])}{more} cannot be saved, so the run takes no checkpoint "
            "while that is so; give the class state_dict() and load_state_dict(state) that save "
            "and rebuild it"
        )


class PluginState:
    """Encodes and decodes the controller's state, given the run's newly made plug-ins."""

    def __init__(self, plugins: Mapping[str, Any], files: UserFiles) -> None:
        """`plugins` must be newly made: what they hold now is what a resumed run starts from."""
        self._files, self._sources = files, Sources()
        self._owners = {_name(o): o for each in plugins.values() for o in self._owners_of(each)}
        self._skipped: set[str] = set()
        self._first_hashes: dict[str, int] = {}
        for path, value in self._variables():
            self._classify(path, value)
        encoder = Encoder(None, files.defines, self._sources)
        for path, value in (*plugins.items(), *self._variables_to_save().items()):
            encoder.encode(value, path)
        self._originals = encoder.objects
        self._origins = {id(value): path for path, value in encoder.objects.items()}
        self.problem = UnsavableState(encoder.problems) if encoder.problems else None

    def encode(self, state: Mapping[str, Any]) -> tuple[Node, Arrays]:
        """Raises UnsavableState if any of it could not be restored exactly."""
        encoder = Encoder(self._origins, self._files.defines, self._sources)
        parts = {
            "controller": state,
            "variables": self._variables_to_save(),
            "generators": _generator_states() if self._owners else {},
        }
        nodes = {
            part: {name: encoder.encode(value, name) for name, value in values.items()}
            for part, values in parts.items()
        }
        if encoder.problems:
            raise UnsavableState(encoder.problems)
        return nodes, encoder.arrays

    def decode(self, nodes: Node, arrays: Arrays) -> dict[str, Any]:
        decoder = Decoder(arrays, self._originals, self._files.defines, self._sources)
        state, variables, generators = (
            {name: decoder.decode(node) for name, node in nodes[part].items()}
            for part in ("controller", "variables", "generators")
        )
        for path, value in variables.items():
            owner, _, name = path.rpartition(".")
            setattr(self._owners[owner], name, value)
        _set_generator_states(generators)
        return state

    def _owners_of(self, plugin: Any) -> Iterator[Any]:
        """The user's modules behind a plug-in, and the classes in them."""
        for cls in filter(self._files.defines, type(plugin).__mro__):
            for module in self._files.modules_behind(cls):
                yield module
                yield from (
                    each
                    for each in vars(module).values()
                    if type(each).__name__ in ("type", "ABCMeta") and self._files.defines(each)
                )

    def _variables(self) -> Iterator[tuple[str, Any]]:
        for owner_name, owner in sorted(self._owners.items()):
            for name, value in list(vars(owner).items()):
                is_code = inspect.isroutine(value) or inspect.isdatadescriptor(value)
                is_code |= inspect.isclass(value) or inspect.ismodule(value)
                is_special = name.startswith("__") or name in ("_fields", "_field_defaults")
                if not (is_code or is_special or f"{owner_name}.{name}" in self._skipped):
                    yield f"{owner_name}.{name}", value

    def _variables_to_save(self) -> dict[str, Any]:
        return {
            path: value
            for path, value in self._variables()
            if path not in self._first_hashes or self._hash(value)[0] != self._first_hashes[path]
        }

    def _classify(self, path: str, value: Any) -> None:
        """Decide when a variable is saved: always, once changed, or never.

        One that cannot be saved is taken to be a constant, unless it is an iterator.
        """
        (first_hash, encoder), cls = self._hash(value), type(value)
        is_plain = cls.__module__.partition(".")[0] in _PLAIN_PACKAGES or self._files.defines(cls)
        if encoder.problems:
            if not isinstance(value, Iterator):
                self._skipped.add(path)
        elif not is_plain or sum(each.nbytes for each in encoder.arrays.values()) > _SMALL_BYTES:
            self._first_hashes[path] = first_hash

    def _hash(self, value: Any) -> tuple[int, Encoder]:
        """A hash of the value's encoding, and the encoder that made it."""
        encoder = Encoder(None, self._files.defines, self._sources)
        text = json.dumps(encoder.encode(value, ""))
        return hash((text, *(zlib.crc32(each.data) for each in encoder.arrays.values()))), encoder


def _name(owner: Any) -> str:
    name = owner.__name__ if inspect.ismodule(owner) else f"{owner.__module__}.{owner.__qualname__}"
    return str(name).removeprefix("splitbed_user_")


def _generator_states() -> dict[str, Any]:
    states: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
    }
    return states | ({"torch": torch.get_rng_state()} if "torch" in sys.modules else {})


def _set_generator_states(states: Mapping[str, Any]) -> None:
    if "python" in states:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
    if "torch" in states:
        torch.set_rng_state(states["torch"])
