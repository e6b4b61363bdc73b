"""Converts scenarios and changes given as Python values into what a scenario file would hold."""

import inspect
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from splitbed.scenarios.load import read_scenario, validated
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError

Source = str | os.PathLike[str] | Mapping[str, Any] | Scenario
"""A preset's name, a file's path, a mapping of scenario keys, or a Scenario."""


def scenario_from(source: Source, settings: Sequence[str]) -> Scenario:
    if isinstance(source, str | os.PathLike):
        return read_scenario(os.fspath(source), settings)
    if not isinstance(source, Mapping | Scenario):
        raise SplitbedError(
            f"a scenario is a preset, a path, a dict or a Scenario, not {type(source).__name__}"
        )
    return validated(to_builtins(source), settings, "scenario")


def name_of(source: Source) -> str:
    """A short name for the scenario, used to name its output folder."""
    return Path(source).stem if isinstance(source, str | os.PathLike) else "scenario"


def as_settings(changes: Mapping[str, Any] | None) -> list[str]:
    """Convert changes to the KEY.PATH=VALUE strings that `--set` takes."""
    if not isinstance(changes, Mapping | None):
        raise SplitbedError(f"write changes as in {{'train.lr': 0.05}}, not {changes!r:.60}")
    return [
        f"{k}={json.dumps(to_builtins(v), ensure_ascii=False)}" for k, v in (changes or {}).items()
    ]


def to_builtins(value: Any) -> Any:
    """Copy a value into dicts, lists, strings and numbers. Code becomes "FILE.py:NAME"."""
    match value:
        case BaseModel():
            return value.model_dump(mode="json", exclude_unset=True)
        case np.generic() | np.ndarray():
            return value.tolist()
        case None | str() | int() | float():
            return value
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {key: to_builtins(item) for key, item in value.items()}
        case _ if inspect.isclass(value) or inspect.isfunction(value):
            return _reference(value)
        case Iterable() if not callable(value):
            return list(map(to_builtins, value))
    raise SplitbedError(
        f"a scenario cannot hold a {type(value).__name__}, since the nodes are other processes; "
        "name the class or function that makes it, as in mine.py:NAME"
    )


def _reference(code: Any) -> str:
    module, name = inspect.getmodule(code), code.__name__
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or getattr(module, name, None) is not code:
        raise SplitbedError(
            f"{name} must be at the top level of a file, for the nodes to load it; in a "
            "notebook, start its cell with %%writefile mine.py"
        )
    return f"{file}:{name}"
