"""Which of the user's files a Python file imports, found without running it."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from splitcore.errors import SplitbedError

_OUR_PACKAGES = "splitbed", "splitcore"
_SAME_PATH = "Path", "str", "fspath", "abspath", "realpath", "normpath", "resolve", "absolute"


class Imports:
    """The imports of one Python file, read from its syntax tree."""

    def __init__(self, source: bytes, path: Path) -> None:
        try:
            self._nodes = list(ast.walk(ast.parse(source)))
        except SyntaxError as error:
            raise SplitbedError(f"{path}, line {error.lineno}: {error.msg}") from None
        self._path = path

    def added_folders(self) -> Iterator[Path]:
        """The folders that the file adds to `sys.path`, if it derives them from `__file__`."""
        names = {"__file__": self._path}
        for node in self._nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    names |= {name: found} if (found := _path(value, names)) else {}
        for node in self._nodes:
            match node:
                case ast.Call(
                    func=ast.Attribute(ast.Attribute(ast.Name("sys"), "path"), "insert" | "append"),
                    args=[*_, argument],
                ) if folder := _path(argument, names):
                    yield Path(os.path.normpath(folder))

    def files(self, roots: list[Path]) -> Iterator[Path]:
        """The imported files. Absolute imports are looked up in the folders `roots`."""
        for level, module in self._modules():
            if level:
                for parent in self._path.parents[level - 1 : level]:
                    yield from _files_of(module, parent)
            elif module.partition(".")[0] not in _OUR_PACKAGES:
                for root in roots:
                    yield from _files_of(module, root)

    def _modules(self) -> Iterator[tuple[int, str]]:
        """(number of leading dots, name) for each imported name that may be a module."""
        for node in self._nodes:
            match node:
                case ast.Import(names=names):
                    yield from ((0, alias.name) for alias in names)
                case ast.ImportFrom(module=module, names=names, level=level):
                    for alias in names:
                        yield level, f"{module or ''}.{alias.name}".removesuffix(".*")
                case ast.Call(func=ast.Name(called) | ast.Attribute(attr=called), args=[first, *_]):
                    if called in ("import_module", "__import__") and (name := _module_name(first)):
                        yield len(name) - len(name.lstrip(".")), name


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """The files of a module: all of a package with an `__init__.py`, or else only those named.

    A last part of `*` stands for any module in the folder.
    """
    folder = root
    for part in filter(None, module.split(".")):
        yield from (each for each in folder.glob(f"{part}.py") if each.is_file())
        if ((folder := folder / part) / "__init__.py").is_file():
            yield from folder.rglob("*.py")
            return


def _module_name(argument: ast.expr) -> str | None:
    """A literal name, or `folder.*` for one that is computed, as in f"folder.{name}"."""
    match argument:
        case ast.Constant(value=str(name)):
            pass
        case (
            ast.JoinedStr(values=[ast.Constant(value=str(start)), *_])
            | ast.BinOp(left=ast.Constant(value=str(start)))
        ) if "." in start:
            name = start.rpartition(".")[0] + ".*"
        case _:
            return None
    return name if re.fullmatch(r"[\w.]+|[\w.]*\.\*", name) else None


def _path(node: ast.expr, names: Mapping[str, Path]) -> Path | None:
    """The value of a pathlib or os.path expression that starts from one of `names`."""
    match node:
        case ast.Name(id=name):
            return names.get(name)
        case ast.Attribute(inner, "parent") | ast.Call(ast.Attribute(attr="dirname"), [inner]):
            return (found := _path(inner, names)) and found.parent
        case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(up))):
            return (found := _path(inner, names)) and found.joinpath(*[".."] * (up + 1))
        case ast.BinOp(inner, ast.Div() | ast.Add(), ast.Constant(str(part))):
            return (found := _path(inner, names)) and found / part.lstrip("/")
        case ast.Call(ast.Attribute(attr="join"), [inner, *rest]):
            parts = [str(each.value) for each in rest if isinstance(each, ast.Constant)]
            found = _path(inner, names) if len(parts) == len(rest) else None
            return found and found.joinpath(*parts)
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [inner]) | ast.Call(
            ast.Attribute(inner, called), []
        ) if called in _SAME_PATH:
            return _path(inner, names)
    return None
