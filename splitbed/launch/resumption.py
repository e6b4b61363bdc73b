"""Resuming a stopped run from its last checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path

from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import execute
from splitbed.results.reader import read_summary
from splitbed.results.writer import RunFolder
from splitbed.scenarios.job import make_job
from splitbed.scenarios.load import change_paths, read_scenario
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.usercode import digests, relative_names

_MAY_CHANGE = "checkpoint_every", "wait_for_nodes", "name"
_COPYING_S = 5
"""Copying a folder can leave its files' modification times this far apart."""


def resume(path: Path, attach: str | None, callback: Callback) -> RunFolder:
    """Resume the run in `path`. Nothing in the folder changes until the testbed is ready."""
    if not ((file := path / "scenario.yaml").is_file() and (path / "rounds.jsonl").is_file()):
        raise SplitbedError(
            f"{path} is not a run's folder: it needs scenario.yaml and rounds.jsonl"
        )
    if read_summary(path).get("status") == "finished":
        raise SplitbedError(f"{path} has finished, so there is nothing to resume")
    scenario = read_scenario(str(file))
    job = make_job(scenario)
    with RunFolder(path, "", job, resumes=True) as folder:
        workers = scenario.device_count, scenario.edges.count
        if facts := folder.checkpoint.facts():
            _check_unchanged(scenario, Scenario.model_validate(facts["scenario"]), file)
            _check_files(job.files, facts.get("files"), path)
            workers = tuple(facts["workers"])
        elif any(path.glob("model*.safetensors")):
            raise SplitbedError(
                f"{path} has no checkpoint, and starting again would replace its saved model; "
                f"run {file} into a new folder instead"
            )
        folder.keep_rounds(facts["round"] if facts else 0)
        execute(scenario, workers, folder, attach, callback)
    return folder


def _check_unchanged(current: Scenario, saved: Scenario, file: Path) -> None:
    """Refuse a changed scenario, or the folder's records would mix two experiments."""
    dumps = [scenario.model_dump(mode="json") for scenario in (current, saved)]
    for dump in dumps:
        change_paths(dump, os.path.basename, lambda _: "")
    for key in dumps[0].keys() - _MAY_CHANGE:
        if dumps[0][key] != dumps[1][key]:
            raise SplitbedError(f"{file}: {key} has changed since the checkpoint; put it back")


def _check_files(files: Mapping[str, bytes], saved: Mapping[str, str] | None, folder: Path) -> None:
    """The user's code, traces and profile must be those that the earlier rounds used."""
    if saved is None:
        return _check_modification_times(files, folder)
    current, paths = digests(files), {name: path for path, name in relative_names(files).items()}
    changed = [name for name in {**current, **saved} if current.get(name) != saved.get(name)]
    if changed:
        name = min(changed, key=lambda name: name not in current or name not in saved)
        raise SplitbedError(
            f"{paths.get(name, folder / 'code' / name)} has changed since the checkpoint; "
            f"put it back, or run {folder / 'scenario.yaml'} into a new folder"
        )
    return None


def _check_modification_times(files: Mapping[str, bytes], folder: Path) -> None:
    """A checkpoint of format 1 has no hashes. A file written after the run stopped is an edit."""
    written = (folder / name for name in ("checkpoint.zip", "profile.json", "rounds.jsonl"))
    stopped = max(filter(Path.exists, written), key=os.path.getmtime)
    for path in files:
        if Path(path).stat().st_mtime > stopped.stat().st_mtime + _COPYING_S:
            raise SplitbedError(
                f"{path} has changed since the checkpoint, by its modification time; "
                f"if its content is as it was, run `touch -r {stopped} {path}`"
            )
