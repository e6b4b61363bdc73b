"""Each key of a section, with its default as a user would write it."""

import json
import re
from typing import Any, NamedTuple

from pydantic import BaseModel

from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from splitcore.config.fields import Named, PluginSpec, sections_in
from splitcore.config.scenario import Scenario

BUILT_INS = {"planner": PLANNERS, "estimator": ESTIMATORS}
"""Other keys list their built-ins as the field's `examples`, because their dicts import torch."""


class ScenarioKey(NamedTuple):
    """One key of a scenario section, as the docs, the schema and the starter file show it."""

    name: str
    description: str
    """In Markdown."""
    required: bool
    default: Any
    built_ins: list[str]
    sections: list[type[BaseModel]]
    """The config classes that the key's value may be."""

    @property
    def text_description(self) -> str:
        """The description without Markdown, whose links work only inside the docs."""
        text = re.sub(r" See \[[^]]*\]\([^)]*\)\.", "", self.description)
        return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", text).replace("`", "")

    @property
    def written(self) -> str | None:
        """The default in YAML, or None if the default is a whole section."""
        if not self.is_section:
            return _flow(self.default)
        return self.default["name"] if issubclass(self.sections[0], Named) else None

    @property
    def is_section(self) -> bool:
        held = self.default if isinstance(self.default, list) else [self.default]
        return bool(self.sections) and any(isinstance(item, dict) for item in held)


def keys_of(section: type[BaseModel]) -> list[ScenarioKey]:
    fields = section.model_fields
    if any(field.is_required() for field in fields.values()):
        defaults = {name: None if f.is_required() else f.default for name, f in fields.items()}
    else:
        defaults = section().model_dump(mode="json")
    built_ins = BUILT_INS if section is Scenario else {}
    return [
        ScenarioKey(
            name,
            " ".join((field.description or "").split()),
            field.is_required(),
            defaults[name],
            [*built_ins.get(name, ()), *(field.examples or ())],
            sections_in(field.annotation),
        )
        for name, field in fields.items()
        if not (issubclass(section, PluginSpec) and name == "name")
    ]


def _flow(value: Any) -> str:
    """Format a value in YAML's flow style."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)
