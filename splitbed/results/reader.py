"""Reading a run's folder, whether the run ended, was killed or is still going."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from splitcore.errors import SplitbedError

FORMAT = 1

Record = dict[str, Any]
"""A JSON object from a run folder, such as one line of rounds.jsonl."""


def read_summary(folder: Path) -> Record:
    """Return summary.json, or {} if the run has not ended. Refuses a newer format."""
    if not (file := folder / "summary.json").exists():
        return {}
    advice = "; delete it to go on without it"
    summary = _parse(file.read_bytes(), str(file), advice)
    if not isinstance(found := summary.get("format", FORMAT), int):
        raise SplitbedError(f"{file} is damaged (its format is no whole number){advice}")
    if found > FORMAT:
        raise SplitbedError(f"{folder} was written by a newer splitbed; upgrade to open it")
    return summary


def read_rounds(folder: Path, only: Container[int] | None = None) -> Iterator[tuple[int, Record]]:
    """Yield (round number, record) for every round, or for the rounds in `only`."""
    with (folder / "rounds.jsonl").open("rb", buffering=2**20) as lines:
        for number, line in enumerate(lines, 1):
            # A line with no newline is incomplete: still being written, or cut off by a kill.
            if line.endswith(b"\n") and (only is None or number in only):
                yield number, _parse(line, f"{lines.name}, line {number},")


def _parse(text: bytes, location: str, advice: str = "") -> Record:
    try:
        if isinstance(record := from_json(text), dict):
            return record
        raise ValueError("it is no mapping")
    except ValueError as problem:
        raise SplitbedError(f"{location} is damaged ({problem}){advice}") from None
