"""Creates the plug-in (planner, estimator or codec) that a scenario names, built in or the
user's."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from splitcore.config.fields import PluginSpec
from splitcore.errors import SplitbedError, first_problem, unknown
from splitcore.usercode import UserFiles, file_of


def make(kind: str, spec: PluginSpec, built_ins: Mapping[str, type], files: UserFiles) -> Any:
    if file_of(spec.name):
        cls = files.load(spec.name)
    elif spec.name in built_ins:
        cls = built_ins[spec.name]
    else:
        raise SplitbedError(f"{kind}: {unknown(kind, spec.name, [*built_ins, 'FILE.py:CLASS'])}")
    with files.wrap_user_errors(f"making the {kind}"):
        if not dataclasses.is_dataclass(cls):
            return cls(**spec.options)
        known = inspect.signature(cls).parameters  # type: ignore[arg-type]
        if wrong := next((option for option in spec.options if option not in known), None):
            raise SplitbedError(f"{kind}: {unknown(f'{spec.name} option', wrong, known)}")
        try:
            return TypeAdapter(cls).validate_python(spec.options)
        except ValidationError as error:
            raise SplitbedError(f"{kind}.{first_problem(error)}") from None
