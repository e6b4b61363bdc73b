"""A run's history from its folder, whether the run ended, was killed or is still going."""

import math
from pathlib import Path

from pydantic_core import from_json
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from splitbed.fidelity import Record
from splitbed.report.history import WHOLE_STEPS, History, Recorder
from splitbed.run_folder import FORMAT
from splitcore.errors import SplitbedError, one_line

_DAMAGE = ValueError, LookupError, TypeError, AttributeError, YAMLError


def read_history(folder: Path, only: range | None = None) -> History:
    """`only` picks rounds by number, and keeps all of them whole."""
    if not (folder / "rounds.jsonl").is_file():
        problem = "has no rounds.jsonl" if folder.is_dir() else "is not a folder"
        raise SplitbedError(f"{folder} {problem}; name the folder of a run")
    place = str(file := folder / "summary.json")
    try:
        summary: Record = from_json(file.read_bytes()) if file.exists() else {}
        if summary.get("format", FORMAT) > FORMAT:
            raise SplitbedError(f"{folder} was written by a newer splitbed; upgrade to read it")
        place = str(file := folder / "scenario.yaml")
        scenario = YAML(typ="safe", pure=True).load(file.read_bytes())
        recorder = Recorder(folder.resolve().name, scenario, math.inf if only else WHOLE_STEPS)
        with (file := folder / "rounds.jsonl").open("rb", buffering=2**20) as lines:
            for number, line in enumerate(lines, 1):
                place = f"{file}, line {number},"
                # A line with no end is one that is being written, or was when the run was killed.
                if line.endswith(b"\n") and (only is None or number in only):
                    recorder.add(from_json(line))
    except _DAMAGE as error:
        raise SplitbedError(f"{place} is damaged: {one_line(error):.200}") from None
    # The final model's accuracy says nothing of some earlier rounds.
    return recorder.history(summary | {"accuracy": None} if only else summary)
