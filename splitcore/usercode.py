"""The user's own code, named as FILE.py:NAME: collecting its files, and loading them on a node."""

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
_MAX_TRACEBACK_CHARS = 1200
"""The maximum length of a traceback, which must fit in a gRPC status."""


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
    """Each path relative to their common folder, which is its name in a run's `code/`."""
    root = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    return {path: os.path.relpath(path, root) for path in sorted(paths)}


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    """Each file's SHA-256 by relative name, so that the originals and a run's copies agree."""
    names = relative_names(files)
    return {name: hashlib.sha256(files[path]).hexdigest() for path, name in names.items()}


class UserFiles:
    """One run's user files on one node. `close` unloads them, so the next run can reuse the names.

    If the originals exist on this node they are used in place, so that they can find the files
    beside them. Otherwise they are written to a temporary folder.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._folders: list[str] = []
        """The folders that loading the files has added to `sys.path`."""
        self._modules: dict[str, ModuleType] = {}
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        if not all(_has_content(Path(path), content) for path, content in files.items()):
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
        """A hash of the code that FILE.py:NAME uses. For a built-in, its name."""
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
        """Import FILE.py and return its attribute NAME, given FILE.py:NAME."""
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
        # Cached bytecode is validated by size and mtime in seconds, which can miss a quick edit.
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
    def wrap_user_errors(self, activity: str) -> Iterator[None]:
        """Turn an exception into a SplitbedError: one line, then the user's traceback frames."""
        try:
            yield
        except SplitbedError:
            raise
        except (Exception, SystemExit) as error:
            raise SplitbedError(self._describe(activity, error)) from error

    def _describe(self, activity: str, error: BaseException) -> str:
        report = traceback.TracebackException.from_exception(error)
        self._keep_user_frames(report)
        if not report.stack:
            return f"{activity} failed: {one_line(error)}"
        place = f"{report.stack[-1].filename}, line {report.stack[-1].lineno}"
        # The first line has the message. Repeating it could push the frames over the limit.
        frames = "".join(report.format()).removesuffix("".join(report.format_exception_only()))
        if len(frames) > _MAX_TRACEBACK_CHARS:
            frames = "  ...\n" + frames[-_MAX_TRACEBACK_CHARS:].partition("\n")[2]
        message = one_line(error)[: _MAX_TRACEBACK_CHARS // 2]
        return f"{activity} failed at {place}: {message}\n{frames.rstrip()}"

    def _keep_user_frames(self, report: traceback.TracebackException) -> None:
        """Keep only the user's frames, under their original paths. Source lines are already
        read."""
        report.stack[:] = [frame for frame in report.stack if frame.filename in self._originals]
        for frame in report.stack:
            frame.filename = self._originals[frame.filename]
        for linked in report.__cause__, report.__context__, *(report.exceptions or ()):
            if linked:
                self._keep_user_frames(linked)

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
    # Reading the path fails if the parent package is unloaded, or if this is not a real module.
    with suppress(ModuleNotFoundError, KeyError, TypeError):
        return _file_of_module(module) is None and any(
            os.path.abspath(each) in folders for each in path
        )
    return False


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
