"""Folders of format 1, as a released splitbed wrote them. They are never written anew.

`killed` is a copy of `finished`, taken after round 3, with the checkpoint of round 2. Each
folder in `simulated` was copied after round 7 of 10, with the checkpoint of round 6. The file
beside it has the results of the whole run.
"""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import splitbed
from controller.checkpoint.format_1 import Reader
from harness import ROOT, Run, assert_trained_as_plain_pytorch
from splitbed.launch.callbacks import Callback
from splitbed.launch.resumption import resume
from splitbed.report import write_pages


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests" / "released", tmp_path / "released")


def test_a_finished_run_opens_whole(released):
    run = splitbed.load(released / "finished")
    assert (len(run.rounds), len(run.devices), run.summary["status"]) == (4, 8, "finished")
    assert run.model("device-1")(torch.zeros(1, 1, 28, 28)).shape == (1, 10)
    write_pages(run.path)
    assert "Round 4, the latest" in (run.path / "report.html").read_text()
    assert_trained_as_plain_pytorch(Run(run.path))


def test_a_killed_run_resumes_to_the_weights_that_it_would_have_had(released):
    resumed = splitbed.resume(released / "killed", quiet=True)
    whole = splitbed.load(released / "finished")
    assert resumed.devices["cuts"].tolist() == whole.devices["cuts"].tolist()
    for node in "device-0", "device-1":
        torch.testing.assert_close(resumed.weights(node), whole.weights(node), atol=1e-5, rtol=0)


@pytest.mark.parametrize("opening", [splitbed.load, splitbed.resume, write_pages])
@pytest.mark.parametrize(("stated", "message"), [(2, "newer splitbed"), ("2", "is damaged")])
def test_a_later_or_unreadable_format_is_refused(released, opening, stated, message):
    (released / "finished" / "summary.json").write_text(json.dumps({"format": stated}))
    with pytest.raises(splitbed.SplitbedError, match=message):
        opening(released / "finished")


@pytest.mark.parametrize("name", ["adaptive", "hypercube", "ucb", "own-planner"])
def test_a_killed_simulation_resumes_with_its_plug_ins_state(released, standing, monkeypatch, name):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    folder = released / "simulated" / name
    assert resume(folder, standing.address, Callback()).resumed_after == 6
    whole = map(json.loads, folder.with_suffix(".jsonl").read_text().splitlines())
    for line, expected in zip(Run(folder).rounds, whole, strict=True):
        estimates = [node["estimated_flops_per_s"] for node in line["devices"] + line["edges"]]
        assert [[each["edge"], each["cuts"]] for each in line["devices"]] == expected["plan"]
        assert estimates == pytest.approx(expected["estimates"], rel=1e-9)
        assert line["time_s"] == pytest.approx(expected["time_s"], rel=1e-9)


def test_code_edited_after_a_released_run_stopped_is_refused(released):
    folder = released / "simulated" / "own-planner"
    later = (folder / "rounds.jsonl").stat().st_mtime + 600
    os.utime(folder / "code" / "keeper.py", (later, later))
    with pytest.raises(splitbed.SplitbedError, match=r"keeper\.py has changed"):
        resume(folder, None, Callback())


def test_state_that_format_1_left_out_is_refused_and_not_reset():
    node = ["dict", 0, [["planner", ["dict", 1, [["draws", ["fresh", 2, "RandomState"]]]]]]]
    with pytest.raises(splitbed.SplitbedError, match=r"did not save planner\.draws"):
        Reader({}).read(node, {"planner": {"draws": np.random.RandomState(0)}})
