"""A run's history from its folder."""

import math
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from splitbed.report.history import WHOLE_STEPS, History, Recorder
from splitbed.results.reader import read_rounds, read_summary
from splitcore.errors import SplitbedError, one_line

_PARSE_ERRORS = ValueError, LookupError, TypeError, AttributeError, YAMLError


def read_history(folder: Path, only: range | None = None) -> History:
    """Read a run folder. If `only` is given, read just those rounds, and keep them all whole."""
    if not (folder / "rounds.jsonl").is_file():
        problem = "has no rounds.jsonl" if folder.is_dir() else "is not a folder"
        raise SplitbedError(f"{folder} {problem}; name the folder of a run")
    summary, location = read_summary(folder), str(file := folder / "scenario.yaml")
    try:
        scenario = YAML(typ="safe", pure=True).load(file.read_bytes())
        recorder = Recorder(folder.resolve().name, scenario, math.inf if only else WHOLE_STEPS)
        for number, record in read_rounds(folder, only):
            location = f"{folder / 'rounds.jsonl'}, line {number},"
            recorder.add(record)
    except _PARSE_ERRORS as error:
        raise SplitbedError(f"{location} is damaged: {one_line(error):.200}") from None
    # The final model's accuracy does not apply to a selection of earlier rounds.
    return recorder.history(summary | {"accuracy": None} if only else summary)
