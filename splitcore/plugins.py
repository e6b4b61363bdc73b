"""From a name in a scenario to the object that it stands for, built in or the user's own."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from splitcore.config.fields import PluginSpec
from splitcore.errors import SplitbedError, first_problem, unknown
from splitcore.usercode import UserFiles, file_of


def make(kind: str, choice: PluginSpec, built_ins: Mapping[str, type], files: UserFiles) -> Any:
    if file_of(choice.name):
        cls = files.load(choice.name)
    elif choice.name in built_ins:
        cls = built_ins[choice.name]
    else:
        raise SplitbedError(f"{kind}: {unknown(kind, choice.name, [*built_ins, 'FILE.py:CLASS'])}")
    with files.wrap_user_errors(f"making the {kind}"):
        if not dataclasses.is_dataclass(cls):
            return cls(**choice.options)
        known = inspect.signature(cls).parameters  # type: ignore[arg-type]
        if wrong := next((option for option in choice.options if option not in known), None):
            raise SplitbedError(f"{kind}: {unknown(f'{choice.name} option', wrong, known)}")
        try:
            return TypeAdapter(cls).validate_python(choice.options)
        except ValidationError as error:
            raise SplitbedError(f"{kind}.{first_problem(error)}") from None
