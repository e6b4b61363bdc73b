"""Expands the varied keys and their values into a scenario for each combination."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from splitbed.scenarios.from_python import Source, as_settings, scenario_from, to_builtins
from splitbed.scenarios.load import parse_yaml
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.schedule.schemes import SCHEMES

MAX_POINTS = 1000
_BARE = "true", "false", "none"
_FOLDERS = r"(?<![^\s\[])/[^,:]*/"

Axes = dict[str, list[Any]]
"""The values to try, by key path."""
Shown = str | float


class Point(NamedTuple):
    """One combination of the varied values, and its scenario."""

    values: dict[str, Shown]
    """The value of each varied key, as tables show it."""
    scenario: Scenario

    @property
    def label(self) -> str:
        return labelled(self.values) or self.scenario.name or "scenario"


def labelled(values: Mapping[str, Shown]) -> str:
    """Join values into a label. Names stand alone; other values are written as key=value."""
    return ", ".join(
        value
        if isinstance(value, str) and value[:1].isalpha() and value not in _BARE
        else f"{key}={value}"
        for key, value in values.items()
    )


def read_axes(options: Sequence[str]) -> Axes:
    """Parse `--vary` options. A key that is given twice has the values of both."""
    axes: Axes = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        if not (key and text):
            raise SplitbedError(f"--vary {option}: write KEY.PATH=A,B, as in devices.count=10,20")
        axes.setdefault(key, []).extend(parse_yaml(f"[{text}]", f"--vary {option}"))
    return axes


def checked_axes(vary: Mapping[str, Iterable[Any]]) -> Axes:
    axes = {key: to_builtins(values) for key, values in vary.items()}
    for key, values in axes.items():
        if not (isinstance(values, list) and values):
            raise SplitbedError(f"{key}: give a list of the values to try, not {values!r:.60}")
    if "seed" in axes:
        raise SplitbedError("seed cannot vary, as every setting gets the same ones; use --seeds")
    return axes


def with_planners(axes: Axes, own: Scenario, built_ins: Sequence[str]) -> Axes:
    """Add the built-in planners after the user's, since the first value is the reference."""
    if option := next((key for key in axes if key.startswith("planner.")), None):
        raise SplitbedError(
            f"the baselines have no {option}; vary planner itself, as in "
            f"planner={{name: NAME, {option.partition('.')[2]}: VALUE}},..."
        )
    planners = axes.get("planner") or [own.planner.model_dump(mode="json")]
    return {"planner": [*planners, *built_ins]} | {k: v for k, v in axes.items() if k != "planner"}


def points(source: Source, settings: Sequence[str], axes: Axes, baselines: bool) -> list[Point]:
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise SplitbedError(f"a sweep has at most {MAX_POINTS:,} settings, not {count:,}")
    found = []
    for combination in itertools.product(*(_named(values).items() for values in axes.values())):
        chosen = dict(zip(axes, combination, strict=True))
        # A whole section goes before a key inside it, which it would otherwise replace.
        changes = {key: chosen[key][1] for key in sorted(axes, key=lambda key: key.count("."))}
        scenario = scenario_from(source, [*settings, *as_settings(changes)])
        always_cuts = 0 not in SCHEMES[scenario.scheme].cut_counts
        if not (baselines and scenario.planner.name == "local" and always_cuts):
            found.append(Point({key: shown for key, (shown, _) in chosen.items()}, scenario))
    return found


def _named(values: list[Any]) -> dict[Shown, Any]:
    """Map each distinct value's label to it. Paths lose their folders if labels stay unique."""
    whole = {_shown(value): value for value in values}
    brief = {
        re.sub(_FOLDERS, "", name) if isinstance(name, str) else name: value
        for name, value in whole.items()
    }
    return brief if len(brief) == len(whole) else whole


def _shown(value: Any) -> Shown:
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return value
    return "none" if value is None else json.dumps(value, ensure_ascii=False).replace('"', "")
