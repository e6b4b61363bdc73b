"""SplitbedError, which users see without splitbed's traceback, and the wording of its messages."""

import re
from collections.abc import Iterable

from pydantic import ValidationError


class SplitbedError(Exception):
    """An error that the user can fix. The message says what was wrong, where, and what to do."""


class AllNodesLost(SplitbedError):
    """Every device, or every edge, is lost."""


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The single known name of which `name` is a typo, or None. A variant is not a typo."""
    typed, normalized = (
        _normalize(str(name)),
        {candidate: _normalize(candidate) for candidate in known},
    )
    found = [candidate for candidate, letters in normalized.items() if letters == typed] or [
        candidate for candidate, letters in normalized.items() if _is_typo(typed, letters)
    ]
    return found[0] if len(found) == 1 else None


def _normalize(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _is_typo(typed: str, meant: str) -> bool:
    """Whether `typed` is one edit from `meant`, and is unlikely to be a variant of that name.

    Variants differ in a number (resnet50), a first or last letter (epsl, sgdm), or one letter of a
    short acronym (sl, sfl).
    """
    if re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False
    same = next((i for i, char in enumerate(typed) if char != meant[i : i + 1]), len(typed))
    own, other = typed[same:], meant[same:]
    before = typed[same - 1 : same]
    if own[:2] == other[1::-1] and own[2:] == other[2:]:  # two letters swapped
        return True
    if same == 0 and len(meant) < 7:
        return False
    if own[1:] == other:  # a letter too many
        is_doubled, is_inside = own[0] == before, bool(same and other)
        return len(meant) > 2 and (is_doubled or own == "s" or (is_inside and len(meant) > 3))
    if own == other[1:]:  # a letter too few
        return other[0] == before or len(meant) > 4 or (not own and len(meant) > 3)
    return own[1:] == other[1:] and len(meant) > 4


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is not among the known ones, and correct a typo or list the choices."""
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
    """An error as one line. A SplitbedError is unchanged, and may end with the user's traceback."""
    if isinstance(error, SplitbedError):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
