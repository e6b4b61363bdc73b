"""Going on with a run that has stopped, from its last checkpoint."""

import os
from pathlib import Path

from splitbed.job import make_job
from splitbed.launch import carry_out
from splitbed.run_files import read_summary
from splitbed.run_folder import RunFolder
from splitbed.scenario_file import change_paths, read_scenario
from splitbed.watcher import Watcher
from splitcore.errors import SplitbedError
from splitcore.scenario import Scenario

_MAY_CHANGE = "checkpoint_every", "wait_for_nodes", "name"


def resume(path: Path, attach: str | None, watcher: Watcher) -> RunFolder:
    """Nothing in the folder changes until the testbed is ready to go on."""
    if not ((file := path / "scenario.yaml").is_file() and (path / "rounds.jsonl").is_file()):
        raise SplitbedError(
            f"{path} is not a run's folder: it needs scenario.yaml and rounds.jsonl"
        )
    if read_summary(path).get("status") == "finished":
        raise SplitbedError(f"{path} has finished, so there is nothing to resume")
    scenario = read_scenario(str(file))
    if "checkpoint_every" not in scenario.model_fields_set:
        raise SplitbedError(f"{path} was made without checkpoints; run {file} again instead")
    job = make_job(scenario)
    with RunFolder(path, "", job, resumes=True) as folder:
        workers = scenario.device_count, scenario.edges.count
        if facts := folder.checkpoint.facts():
            _check_unchanged(scenario, Scenario.model_validate(facts["scenario"]), file)
            workers = tuple(facts["workers"])
        folder.keep_rounds(facts["round"] if facts else 0)
        carry_out(scenario, workers, folder, attach, watcher)
    return folder


def _check_unchanged(now: Scenario, then: Scenario, file: Path) -> None:
    """Or the records before and after would be of two experiments."""
    stated = [each.model_dump(mode="json") for each in (now, then)]
    for each in stated:
        change_paths(each, os.path.basename, lambda _: "")
    for key in stated[0].keys() - _MAY_CHANGE:
        if stated[0][key] != stated[1][key]:
            raise SplitbedError(f"{file}: {key} has changed since the checkpoint; put it back")
