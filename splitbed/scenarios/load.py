"""Scenarios as files: reading one with its `--set` changes, and writing one that runs again."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from splitcore.config.fields import NONE
from splitcore.config.hardware import is_file_name
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError, first_problem, one_line, unknown
from splitcore.usercode import file_of

MAX_BYTES = 2**20

_NAMED = (
    ("model",),
    ("planner",),
    ("estimator",),
    ("data",),
    ("codec",),
    ("codec", "activations"),
    ("codec", "gradients"),
    ("codec", "updates"),
    ("train", "loss"),
    ("train", "schedule"),
)
"""The sections that may be written as just a name. The name may refer to a user's file."""

_INVISIBLE_CHARACTERS = {
    b"\n\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}".encode(): "it has no-break spaces, which must be plain ones",
}
_PRESETS = Path(str(files("splitbed.scenarios") / "presets"))


def read_scenario(name: str, settings: Sequence[str] = ()) -> Scenario:
    """Read a preset or file, and apply `settings` (KEY.PATH=VALUE).

    Paths are made absolute: those in the file relative to its folder, and those in `settings`
    relative to the working directory.
    """
    path = _locate(name)
    raw = parse_yaml(_read(path), name)
    raw = {} if raw is None else raw
    if not isinstance(raw, dict):
        raise SplitbedError(f"{name}: a scenario is a mapping, with lines such as 'rounds: 100'")
    change_paths(raw, _anchored_at(path.parent))
    return validated(raw, settings, name)


def validated(raw: dict[str, Any], settings: Sequence[str], name: str) -> Scenario:
    """Apply `settings` to `raw` in place, and validate it. `name` prefixes error messages."""
    for setting in settings:
        _apply(raw, setting)
    change_paths(raw, _anchored_at(Path.cwd()))
    try:
        return Scenario.model_validate(raw)
    except ValidationError as error:
        raise SplitbedError(f"{name}: {first_problem(error)}") from None


def to_yaml(scenario: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 100
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(scenario, text)
    return text.getvalue()


def change_paths(
    raw: dict[str, Any],
    change_code: Callable[[str], str],
    change_data: Callable[[str], str] | None = None,
) -> None:
    """Rewrite, in place, every path in an unvalidated scenario."""
    for *parents, key in _NAMED:
        if not isinstance(holder := raw.get(parents[0]) if parents else raw, dict):
            continue
        holder, slot = (holder[key], "name") if isinstance(holder.get(key), dict) else (holder, key)
        if isinstance(name := holder.get(slot), str) and (file := file_of(name)):
            holder[slot] = change_code(file) + name.removeprefix(file)
    groups = raw.get("devices")
    for group in *(groups if isinstance(groups, list) else [groups]), raw.get("edges"):
        if isinstance(group, dict) and is_file_name(group.get("hardware")):
            group["hardware"] = change_code(group["hardware"])
        for link in group.values() if isinstance(group, dict) else ():
            if isinstance(link, dict) and isinstance(link.get("trace"), str):
                link["trace"] = change_code(link["trace"])
    data = raw.get("data")
    if isinstance(data, dict) and isinstance(path := data.get("path"), str) and path not in NONE:
        data["path"] = (change_data or change_code)(path)


def _anchored_at(folder: Path) -> Callable[[str], str]:
    return lambda path: os.path.abspath(folder.resolve() / os.path.expanduser(path))


def _locate(name: str) -> Path:
    presets = {path.stem: path for path in sorted(_PRESETS.glob("*.yaml"))}
    if name in presets:
        return presets[name]
    if os.path.isdir(name):
        raise SplitbedError(f"{name} is a folder; name a scenario file")
    if not os.path.exists(name):
        if Path(name).suffix or os.sep in name:
            raise SplitbedError(f"there is no scenario file {name}")
        raise SplitbedError(unknown("preset or file", name, presets))
    return Path(name)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SplitbedError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise SplitbedError(f"{path} is over 1 MiB, which no scenario is")
    return content


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raw = text if isinstance(text, bytes) else text.encode()
        advice = "".join(
            f"; {words}" for mark, words in _INVISIBLE_CHARACTERS.items() if mark in raw
        )
        raise SplitbedError(f"{source}{line}: {error.problem}{advice}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise SplitbedError(f"{source} is not YAML in UTF-8: {one_line(error)}") from None


def _apply(raw: dict[str, Any], setting: str) -> None:
    """Apply one setting. `devices.count` needs a single group; `devices.1.count` picks a group."""
    path, equals, text = setting.partition("=")
    if not (equals and path.strip()):
        raise SplitbedError(f"--set {setting}: write KEY.PATH=VALUE, as in train.lr=0.05")
    keys = path.strip().split(".")
    for section in _NAMED:
        if tuple(keys[: len(section)]) == section and len(keys) > len(section):
            _expand_name(raw, section, setting)
    raw.update(_with_value(raw, keys, parse_yaml(text, f"--set {setting}"), setting))


def _expand_name(raw: dict[str, Any], section: Sequence[str], setting: str) -> None:
    """Expand a bare or omitted name to {name: ...}, so that another key can be set beside it."""
    stated: Any = raw
    default: Any = Scenario()
    for key in section:
        stated, default = (
            stated.get(key) if isinstance(stated, dict) else None,
            getattr(default, key),
        )
    if not isinstance(stated, dict):
        raw.update(
            _with_value(
                raw, section, {"name": stated or (default.name if default else "fp32")}, setting
            )
        )


def _with_value(node: Any, keys: Sequence[str], value: Any, setting: str) -> Any:
    """Return a copy with one value replaced. YAML aliases share nodes, so never edit in place."""
    if not keys:
        return value
    key, *rest = keys
    if key.isdecimal():
        items = list(node) if isinstance(node, list) else [node]
        if int(key) >= len(items):
            raise SplitbedError(f"--set {setting}: there are only {len(items)}, counted from 0")
        items[int(key)] = _with_value(items[int(key)], rest, value, setting)
        return items
    if isinstance(node, list) and len(node) == 1:
        return [_with_value(node[0], keys, value, setting)]
    if isinstance(node, list):
        raise SplitbedError(f"--set {setting}: that is a list; put 0, 1, ... before {key!r}")
    if not isinstance(node, dict | None):
        raise SplitbedError(f"--set {setting}: {node!r} has no key {key!r} inside it")
    return (node or {}) | {key: _with_value((node or {}).get(key), rest, value, setting)}
