"""The user's own files: named as FILE.py:NAME, gathered where a run starts, loaded where needed."""

import hashlib
import importlib
import importlib.util
import os
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from splitcore.errors import SplitbedError, one_line, unknown
from splitcore.user_imports import Imports

MAX_BYTES = 32 * 2**20
_MOST_CHARACTERS = 1200
"""Of a traceback, which has to fit in the status of a call."""


def file_of(name: str) -> str | None:
    """The file that a scenario's `model` or `planner` names, if it is not a built-in."""
    if name.lower().endswith((".json", ".py")):
        return name
    file, _, _ = name.rpartition(":")
    return file if file.endswith(".py") else None


def gather(entry: Path) -> dict[str, bytes]:
    """A file, and the user's modules that it imports, directly or not, by absolute path."""
    found: dict[str, bytes] = {}
    waiting, roots, size = [entry], [entry.parent], 0
    sources: list[Imports] = []
    while waiting:
        if str(path := waiting.pop()) in found:
            continue
        if not path.is_file():
            raise SplitbedError(f"there is no file {path}")
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise SplitbedError(f"{entry} and its imports exceed {MAX_BYTES // 2**20} MiB")
        found[str(path)] = source = path.read_bytes()
        if path.suffix == ".py":
            sources.append(imports := Imports(source, path))
            roots += (added := [each for each in imports.added_folders() if each not in roots])
            for each in sources if added else [imports]:
                waiting += each.files(roots)
    return found


def relative_names(paths: Collection[str]) -> dict[str, str]:
    """Each path from the folder that holds them all, which is its name in a run's `code/`."""
    root = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    return {path: os.path.relpath(path, root) for path in sorted(paths)}


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    """By relative name, so that the originals and a run's copies give the same."""
    names = relative_names(files)
    return {name: hashlib.sha256(files[path]).hexdigest() for path, name in names.items()}


class UserFiles:
    """One run's files on one node. Closing forgets them, so the next run can reuse their names.

    Where the originals are at hand they are used in place, so that they find whatever lies beside
    them. Anywhere else they are unpacked into a temporary folder.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._folders: list[str] = []
        """What loading the files has put on `sys.path`."""
        self._modules: dict[str, ModuleType] = {}
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        if not all(_holds(Path(path), content) for path, content in files.items()):
            self._copy = tempfile.TemporaryDirectory(prefix="splitbed-")
            for path, content in files.items():
                self.path(path).parent.mkdir(parents=True, exist_ok=True)
                self.path(path).write_bytes(content)
        self._originals = {str(self.path(path)): path for path in files}

    def path(self, original: str) -> Path:
        if self._copy is None:
            return Path(original)
        return Path(self._copy.name, *(part for part in Path(original).parts[1:] if part != ".."))

    def digest(self, reference: str) -> str:
        """A hash of the code behind FILE.py:NAME. A built-in has its name for one."""
        if (file := file_of(reference)) is None:
            return reference
        sources = sorted(gather(self.path(file)).values())
        return hashlib.sha256(b"".join(sources)).hexdigest() + reference.removeprefix(file)

    def defines(self, thing: Any) -> bool:
        """Whether a class or function comes from one of these files."""
        module = sys.modules.get(getattr(thing, "__module__", None) or "")
        return _file_of_module(module) in self._originals

    def modules_behind(self, cls: type) -> list[ModuleType]:
        """The user's module that defines a class, and the loaded ones that its file imports."""
        files = gather(Path(_file_of_module(sys.modules[cls.__module__]) or ""))
        return [each for each in list(sys.modules.values()) if _file_of_module(each) in files]

    def load(self, reference: str) -> Any:
        """What FILE.py:NAME names."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py"):
            raise SplitbedError(f"say what to use from the file, as in {reference}:build")
        if file not in self._modules:
            self._modules[file] = self._import(self.path(file))
        if not hasattr(module := self._modules[file], name):
            defined = (key for key in vars(module) if not key.startswith("_"))
            raise SplitbedError(f"{file}: {unknown('name', name, defined)}")
        return getattr(module, name)

    def _import(self, path: Path) -> ModuleType:
        # Cached bytecode is matched by size and by the second, which a quick edit can leave equal.
        sys.dont_write_bytecode = True
        before = list(sys.path)
        sys.path.insert(0, str(path.parent))
        importlib.invalidate_caches()
        spec = importlib.util.spec_from_file_location(f"splitbed_user_{path.stem}", path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            with self.wrap_user_errors(f"importing {path.name}"):
                spec.loader.exec_module(module)
        finally:
            added = (Counter(sys.path) - Counter(before)).elements()
            self._folders += (
                each
                for each in added
                if each == str(path.parent) or os.path.abspath(each) in self._parents()
            )
        return module

    @contextmanager
    def wrap_user_errors(self, doing: str) -> Iterator[None]:
        """Report an exception in a line, then the part of its traceback that is the user's."""
        try:
            yield
        except SplitbedError:
            raise
        except (Exception, SystemExit) as error:
            raise SplitbedError(self._account(doing, error)) from error

    def _account(self, doing: str, error: BaseException) -> str:
        told = traceback.TracebackException.from_exception(error)
        self._keep_own_frames(told)
        if not told.stack:
            return f"{doing} failed: {one_line(error)}"
        place = f"{told.stack[-1].filename}, line {told.stack[-1].lineno}"
        # The first line has the message, which could crowd out the frames if it came twice.
        frames = "".join(told.format()).removesuffix("".join(told.format_exception_only()))
        if len(frames) > _MOST_CHARACTERS:
            frames = "  ...\n" + frames[-_MOST_CHARACTERS:].partition("\n")[2]
        message = one_line(error)[: _MOST_CHARACTERS // 2]
        return f"{doing} failed at {place}: {message}\n{frames.rstrip()}"

    def _keep_own_frames(self, told: traceback.TracebackException) -> None:
        """They get the paths that the user knows. Their source lines are read already."""
        told.stack[:] = [frame for frame in told.stack if frame.filename in self._originals]
        for frame in told.stack:
            frame.filename = self._originals[frame.filename]
        for linked in told.__cause__, told.__context__, *(told.exceptions or ()):
            if linked:
                self._keep_own_frames(linked)

    def _parents(self) -> set[str]:
        return {str(parent) for path in self._originals for parent in Path(path).parents}

    def close(self) -> None:
        folders = self._parents()
        # A folder with no __init__.py is a module too, and keeps its submodules as attributes.
        for name in [
            name
            for name, module in list(sys.modules.items())
            if _file_of_module(module) in self._originals or _is_namespace_in(module, folders)
        ]:
            del sys.modules[name]
        while self._folders:
            sys.path.remove(self._folders.pop())
        if self._copy is not None:
            self._copy.cleanup()


def _file_of_module(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.normpath(file) if isinstance(file, str) else None


def _is_namespace_in(module: object, folders: set[str]) -> bool:
    path = getattr(module, "__dict__", {}).get("__path__", ())
    with suppress(KeyError, TypeError):  # its parent has gone, or it only imitates a module
        return _file_of_module(module) is None and any(
            os.path.abspath(each) in folders for each in path
        )
    return False


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
