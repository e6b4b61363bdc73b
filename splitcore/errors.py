"""The one error that users are meant to see: a line that names the cause, and no frame of ours."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class SplitbedError(Exception):
    """Something the user can mend. The message says what was wrong, where, and what to do."""


class NobodyLeft(SplitbedError):
    """Every device, or every edge, is lost."""


def nearest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {each.lower(): each for each in known}
    found = difflib.get_close_matches(str(name).lower(), by_lower, 1, cutoff)
    return by_lower[found[0]] if found else None


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is not among the known ones, and offer the nearest."""
    names = list(known)
    if meant := nearest(name, names):
        return f"unknown {what} {name!r}; did you mean {meant!r}?"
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
    """Ours is worded already, and keeps any traceback of the user's below its line."""
    if isinstance(error, SplitbedError):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
