"""The one error that users are meant to see: a line that names the cause, with no traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class SplitbedError(Exception):
    """Something the user can mend. The message says what was wrong, where, and what to do."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is not among the known ones, and offer the nearest."""
    names = list(known)
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {name!r}; " + (f"use {', '.join(names)}" if names else "there are none")


def first_problem(error: ValidationError) -> str:
    """Turn pydantic's report into one line: the key, then what is wrong with its value."""
    problem = error.errors()[0]
    text = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing", "missing_argument", "json_invalid"):
        text = f"{text[0].lower()}{text[1:]}, not {problem['input']!r:.60}"
    key = ".".join(str(part) for part in problem["loc"])
    return f"{key}: {text}" if key else text


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, SplitbedError) else f"{type(error).__name__}: {text}"
