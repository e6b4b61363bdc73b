"""A run's folder and a sweep's results say what happened."""

import json
from pathlib import Path

import pytest
import torch

import splitbed
from harness import NETS, PLANNERS, ROOT, write
from splitbed.display.progress import Progress
from splitbed.launch.launch import launch
from splitbed.scenarios.load import read_scenario
from splitbed.sweeps.disturbances import LostNodes, disturbance

SMALL = {"rounds": 1, "model": f"{NETS}:small", "emulation": {"compute": "modelled"}}
KILLER = """
import json, os, signal
from pathlib import Path
from splitcore.planning import Assignment

class Killer:
    def plan(self, situation):
        left = Path(__file__).with_name("kills")
        if situation.round == 2 and left.read_text():
            left.write_text(left.read_text()[1:])
            (file,) = left.parent.glob("out/runs/*/nodes.json")
            (pid,) = (n["pid"] for n in json.loads(file.read_text()) if n["id"] == "device-1")
            os.kill(pid, signal.SIGKILL)
        devices = range(len(situation.devices.counts))
        return dict.fromkeys(devices, Assignment(0, situation.cuts[situation.widest]))
"""


def test_under_private_parts_a_node_without_a_model_does_not_get_anothers(live):
    run = splitbed.load(live(**SMALL, scheme="u-psl", planner=f"{PLANNERS}:Restless").path)
    assert run.weights("device-0").keys() == run.weights().keys()
    (run.path / "model.device-3.safetensors").unlink()  # as if it had been lost
    for node in "device-3", "edge-1", "controller":
        with pytest.raises(splitbed.SplitbedError, match=f"no model of {node}; it has those of"):
            run.weights(node)


def test_where_edges_differ_a_device_has_its_own_edges_model(live):
    edges = {"count": 2, "topology": "none"}
    run = splitbed.load(live(**SMALL, edges=edges, planner=f"{PLANNERS}:Restless").path)
    one, other = run.weights("edge-0"), run.weights("edge-1")
    assert not all(torch.equal(one[name], other[name]) for name in one)
    assert set(run.devices.edge) == {"edge-0", "edge-1"}
    for device, edge in zip(run.devices.id, run.devices.edge, strict=True):
        torch.testing.assert_close(run.weights(device), run.weights(edge), atol=0, rtol=0)


@pytest.mark.parametrize("count", [3, 4])
def test_an_attached_run_says_when_replicas_replace_its_counts(
    standing, tmp_path, monkeypatch, capsys, count
):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    scenario = read_scenario(str(write(tmp_path, SMALL | {"devices": {"count": count}})))
    launch(scenario, "", tmp_path / "o", standing.address, Progress())
    notes, said = splitbed.load(tmp_path / "o").summary["notes"], capsys.readouterr().out
    assert len(notes) == said.count("note: ") == (count != 4)
    assert all(note in said and "devices: 4" in note and "devices: 3" in note for note in notes)


def test_a_sweep_keeps_no_run_that_lost_a_node_by_accident(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("killer.py").write_text(KILLER)
    Path("kills").write_text("xxx")
    scenario = SMALL | {"rounds": 3, "planner": "killer.py:Killer"}
    scenario |= {"devices": {"count": 2}, "edges": {"count": 1}}
    assert "lost device-1" in splitbed.sweep(scenario, seeds=1, out="out").text
    assert not list(Path("out/results").iterdir())
    assert splitbed.sweep(scenario, seeds=1, out="out").table.participants[0] == 2
    (result,) = Path("out/results").iterdir()
    assert json.loads(result.read_text())["summary"]["device_rounds"] == {"ok": 6}


def test_the_scenarios_own_faults_are_no_disturbance_but_lag_is(simulate):
    faults = [
        {"kind": "kill", "chance": 0.3, "rounds": 2},
        {"kind": "leave", "node": "device-0", "round": 9},
    ]
    faults.append({"kind": "kill", "node": "edge-1", "round": 4, "rounds": 2})
    run = simulate(model=str(ROOT / "tests/user/profile.json"), rounds=12, faults=faults)
    losses = LostNodes()
    for record in run.rounds:
        losses.add_round(record)
    assert run.summary["device_rounds"]["lost"]
    assert disturbance(run.summary, losses) is None
    assert "lagged by 30%" in disturbance({"fidelity": {"lag": 0.3}}, losses)
