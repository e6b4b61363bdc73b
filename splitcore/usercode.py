"""The user's own files: named as FILE.py:NAME, gathered where a run starts, loaded where needed."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from splitcore.errors import SplitbedError, one_line, unknown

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
    """A file, and the modules beside it that it imports, by absolute path."""
    found: dict[str, bytes] = {}
    waiting, size = [entry], 0
    while waiting:
        if str(path := waiting.pop()) in found:
            continue
        if not path.is_file():
            raise SplitbedError(f"there is no file {path}")
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise SplitbedError(f"{entry} and its imports exceed {MAX_BYTES // 2**20} MiB")
        found[str(path)] = source = path.read_bytes()
        for module in _imports(source, path) if path.suffix == ".py" else ():
            waiting += entry.parent.glob(f"{module}.py")
            if (entry.parent / module / "__init__.py").is_file():
                waiting += (entry.parent / module).rglob("*.py")
    return found


def _imports(source: bytes, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise SplitbedError(f"{path}, line {error.lineno}: {error.msg}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


class UserFiles:
    """One run's files on one node. Closing forgets them, so the next run can reuse their names.

    Where the originals are at hand they are used in place, so that they find whatever lies beside
    them. Anywhere else they are unpacked into a temporary folder.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._folders: list[str] = []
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
        self._folders.append(str(path.parent))
        sys.path.insert(0, str(path.parent))
        importlib.invalidate_caches()
        spec = importlib.util.spec_from_file_location(f"splitbed_user_{path.stem}", path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with self.blamed(f"importing {path.name}"):
            spec.loader.exec_module(module)
        return module

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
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

    def close(self) -> None:
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in self._originals:
                del sys.modules[name]
        while self._folders:
            sys.path.remove(self._folders.pop())
        if self._copy is not None:
            self._copy.cleanup()


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
