"""Folders of format 1, as a released splitbed wrote them. They are never written anew.

`killed` is a copy of `finished`, taken after round 3, with the checkpoint of round 2.
"""

import json
import shutil

import pytest
import torch

import splitbed
from harness import ROOT, Run, assert_trained_as_plain_pytorch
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


def test_a_killed_run_goes_on_to_the_weights_that_it_would_have_had(released):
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
