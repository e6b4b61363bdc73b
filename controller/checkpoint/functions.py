"""Lambdas and nested functions, which have no importable name.

A checkpoint holds no code. It holds the function's position in its module's source, which `resume`
requires to be unchanged.
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

type Position = tuple[str, int]
"""A qualified name, and which of the module's functions with that name it is."""


class Sources:
    """Maps the user's functions to their positions in the source, and back to code."""

    def __init__(self) -> None:
        self._compiled: dict[ModuleType, list[CodeType]] = {}

    def position(self, module: ModuleType, function: FunctionType) -> Position:
        """Raises LookupError if the module's source does not have the function."""
        code = function.__code__
        for index, each in enumerate(self._named(module, code.co_qualname)):
            if list(each.co_positions()) == list(code.co_positions()):
                return code.co_qualname, index
        raise LookupError(code.co_qualname)

    def code(self, module: ModuleType, position: Position) -> CodeType:
        return self._named(module, position[0])[position[1]]

    def _named(self, module: ModuleType, name: str) -> list[CodeType]:
        if module not in self._compiled:
            file = inspect.getfile(module)
            whole = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
            self._compiled[module] = list(_nested(whole))
        return [each for each in self._compiled[module] if each.co_qualname == name]


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
