"""splitbed from Python."""

import json
import subprocess
import sys

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient

import splitbed
from harness import NETS, ROOT
from manual import blocks
from splitbed.scenarios.from_python import as_settings, scenario_from
from splitbed.scenarios.load import read_scenario
from splitcore.config.nodes import DeviceGroup
from splitcore.config.world import Radio, WorldConfig
from splitcore.data.datasets import digits

PROFILE = ROOT / "tests" / "user" / "profile.json"


@pytest.fixture
def run(standing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    changes = {"devices.count": 4}
    return lambda scenario: splitbed.run(scenario, changes, attach=standing.address, quiet=True)


def test_a_file_a_dict_and_an_object_state_the_same_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "s.yaml").write_text(
        "{model: n.py:b, devices: {count: 3}, world: {radio: {}}, train: {lr: 1e-5}, scheme: sfl}"
    )
    as_dict = {"model": "n.py:b", "devices": {"count": np.int64(3)}, "world": {"radio": True}}
    typed = splitbed.Scenario(
        model="n.py:b", devices=DeviceGroup(count=3), world=WorldConfig(radio=Radio())
    )
    changes = as_settings({"train.lr": np.float64(1e-5), "scheme": "sfl"})
    for source in file, as_dict, typed:
        assert scenario_from(source, changes) == read_scenario(str(file))
    assert as_dict["model"] == "n.py:b"


@pytest.mark.parametrize(
    ("scenario", "complaint"),
    [
        ({"round": 3}, "did you mean 'rounds'"),
        ({"model": torch.nn.Linear(1, 1)}, "cannot hold a Linear"),
        ({"planner": type("InANotebook", (), {})}, "%%writefile"),
        ({"train": {"lr": 1e30}}, "training diverged"),
        (3, "a preset, a path, a dict or a Scenario"),
    ],
)
def test_a_mistake_raises_a_readable_error(run, scenario, complaint):
    with pytest.raises(splitbed.SplitbedError, match=complaint):
        run(scenario)


@pytest.mark.parametrize("model", ["lenet", f"{NETS}:small"])
def test_the_tables_add_up_and_the_model_scores_what_the_run_says(run, capsys, model):
    done = run({"rounds": 3, "model": model, "scheme": "u-sfl"})
    assert capsys.readouterr().out == ""
    assert (done.path / "report.html").exists()
    assert (list(done.rounds["round"]), len(done.devices), len(done.edges)) == ([1, 2, 3], 12, 6)
    assert done.rounds.latency_s.sum() == pytest.approx(done.summary["time_s"])
    sent = done.steps[done.steps.resource == "up"].groupby(["round", "device"]).bytes.sum()
    assert list(sent) == list(done.devices.up_bytes)

    x, y = map(torch.from_numpy, digits.load().test.batch(slice(None)))
    state = torch.get_rng_state()
    right = splitbed.load(done.path).model()(x).argmax(1) == y
    assert right.double().mean().item() == pytest.approx(done.summary["accuracy"])
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(splitbed.SplitbedError, match="unknown node 'device-9'"):
        done.weights("device-9")


def test_a_folder_that_is_still_being_written_opens(simulate):
    path = simulate(rounds=3).path
    (path / "summary.json").unlink()
    (path / "rounds.jsonl").write_bytes((path / "rounds.jsonl").read_bytes()[:-20])
    assert (len(splitbed.load(path).rounds), splitbed.load(path).summary) == (2, {})
    with pytest.raises(splitbed.SplitbedError, match="it is a simulation"):
        splitbed.load(path).model()
    with pytest.raises(splitbed.SplitbedError, match="not a run's folder"):
        splitbed.load(path.parent)


_SCRIPT = f"""
import splitbed
from splitcore.planning import Assignment

class Mine:
    def plan(self, situation):
        return {{0: Assignment(0, situation.cuts[0])}}

scenario = {{"clock": "simulated", "model": "{PROFILE}", "rounds": 2, "scheme": "u-psl"}}
try:
    splitbed.run(scenario, {{"planner": Mine}}, quiet=True)
except splitbed.SplitbedError as error:
    if __name__ != "__main__":
        raise
    print(error)
print(*splitbed.sweep(scenario, baselines=True, seeds=1, jobs=1).table.planner)
"""


def test_a_script_named_controller_needs_no_main_guard_until_nodes_must_load_it(tmp_path):
    (tmp_path / "controller.py").write_text(_SCRIPT)
    done = subprocess.run(
        [sys.executable, "controller.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    refusal, *_, planners = done.stdout.splitlines()
    assert "put that call under `if __name__ == '__main__':`" in refusal
    assert "greedy" in planners.split()
    assert "local" not in planners.split()


def test_the_reference_runs_in_jupyter_after_torch_and_beside_a_controller_py(tmp_path):
    (tmp_path / "controller.py").write_text("raise SystemExit('this one belongs to the user')")
    cells = [
        "import torch\ntorch.ones(64, 64, requires_grad=True).square().sum().backward()",
        *(text for _, text in blocks("python.md")),
        "%matplotlib inline\nfound.figures['means']",
        "print([len(run.rounds), len(found.runs), isinstance(model, torch.nn.Module) + 0])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=180, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in notebook.cells[-2].outputs[0].data
    assert json.loads(notebook.cells[-1].outputs[0].text) == [10, 8, 1]
