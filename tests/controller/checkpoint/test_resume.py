"""Checkpoints, and going on from them as if nothing had happened."""

import json
import resource
import shutil
import signal
import subprocess

import pytest
import torch

import splitbed
from harness import NETS, PLANNERS, ROOT, SPLITBED, Run, write
from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.launch.resumption import resume
from splitbed.scenarios.load import read_scenario
from splitcore.errors import SplitbedError
from under_way import BARE, launched

EXACT = {
    "rounds": 6,
    "model": f"{NETS}:awkward",
    "world": {"speed_noise": 0.3, "contexts": [{}, {"link_load": 0.8}], "context_rounds": 2},
    "devices": {"count": 4},
    "checkpoint_every": 3,
    "emulation": {"compute": "modelled"},
}
CASES = {
    "private parts and Adam": {"scheme": "u-psl", "train": {"optimizer": "adam", "eval_every": 2}},
    "feedback and server momentum": {
        "codec": {"name": "int8", "updates": "topk"},
        "train": {"server_momentum": 0.9, "schedule": "cosine"},
        "planner": "alternating",
        "estimator": "hypercube",
    },
    "a planner with a memory": {
        "scheme": "sl",
        "train": {"momentum": 0.9, "lr": 0.01},
        "planner": f"{PLANNERS}:Moody",
    },
    "simulated faults": {
        "clock": "simulated",
        "faults": [{"kind": "kill", "chance": 0.3, "rounds": 2}, {"kind": "join", "round": 2}],
    },
}
BY_THE_WALL = "wall_s", "cpu_s", "host_flops_per_s"


def records(run):
    def timeless(pairs):
        return {key: value for key, value in pairs if key not in BY_THE_WALL}

    lines = (run.path / "rounds.jsonl").read_text().splitlines()
    return [json.loads(line, object_pairs_hook=timeless) for line in lines]


def assert_the_same(one, other):
    assert records(one) == records(other)
    files = [
        {file.name: file.read_bytes() for file in run.path.glob("model*")} for run in (one, other)
    ]
    assert files[0].keys() == files[1].keys()
    for owner in (name.split(".")[1] for name in files[0]):
        torch.testing.assert_close(one.model(owner), other.model(owner), atol=0, rtol=0)
    for key in "status", "rounds", "time_s", "accuracy", "spent", "device_rounds", "regret":
        assert one.summary[key] == other.summary[key]


class Copying(Callback):
    """Leaves a copy of the folder as a kill in round 5 would, with that round half written."""

    def started(self, folder):
        self.path = folder.path

    def round(self, record):
        if record["round"] == 4:
            shutil.copytree(self.path, copy := self.path.with_name("killed"))
            with (copy / "rounds.jsonl").open("a") as file:
                file.write('{"round":5,"laten')


@pytest.fixture
def killed(standing, tmp_path, monkeypatch):
    """Runs a scenario whole, and returns that run and the folder of one that was cut short."""
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)

    def run(**changes):
        scenario = read_scenario(str(write(tmp_path, EXACT | changes)))
        whole = launch(scenario, "", tmp_path / "whole", standing.address, Copying())
        return Run(whole.path), tmp_path / "killed"

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_is_the_whole_run_to_the_bit(killed, standing, case):
    whole, path = killed(**CASES[case])
    assert resume(path, standing.address, Callback()).resumed_after == 3
    assert_the_same(whole, Run(path))
    assert not (path / "checkpoint.zip").exists()


def test_without_a_checkpoint_a_run_starts_again(killed, standing):
    whole, path = killed(checkpoint_every="1 h", clock="simulated")
    assert len(splitbed.resume(path, attach=standing.address, quiet=True).rounds) == 6
    assert_the_same(whole, Run(path))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("scenario.yaml", lambda b: b.replace(b"lr: 0.1", b"lr: 0.2"), "train has changed"),
        ("checkpoint.zip", lambda b: b.replace(b'"time_s"', b'"time_t"'), "is damaged"),
        ("checkpoint.zip", lambda b: b[:-30], "is damaged"),
        ("rounds.jsonl", lambda b: b[:100], "round 1 is missing or damaged"),
    ],
)
def test_a_folder_that_cannot_go_on_is_refused_and_left_alone(killed, file, change, message):
    whole, path = killed(clock="simulated", model="lenet")
    (path / file).write_bytes(change((path / file).read_bytes()))
    before = {each: each.read_bytes() for each in path.iterdir()}
    with pytest.raises(SplitbedError, match=message):
        resume(path, None, Callback())
    assert before == {each: each.read_bytes() for each in path.iterdir()}
    with pytest.raises(SplitbedError, match="has finished"):
        resume(whole.path, None, Callback())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_and_then_splitbed_resume_give_the_whole_run(live, tmp_path, number):
    scenario = EXACT | {"rounds": 20, "scheme": "u-psl", "planner": "joint", "edges": {}}
    scenario |= {"devices": {"count": 4}, "train": {"momentum": 0.5, "lr": 0.02}}
    scenario["checkpoint_every"] = 3 if number == signal.SIGKILL else "1 h"
    with launched(tmp_path, **scenario) as first:
        first.play_more(2)
        with pytest.raises(SplitbedError, match="is still running"):
            resume(first.path, None, Callback())
        stopped_after = len(first.stop(number).rounds)
    assert stopped_after < 20
    done = subprocess.run([*SPLITBED, "resume", first.path, *BARE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert number == signal.SIGKILL or f"resuming after round {stopped_after}\n" in done.stdout
    assert_the_same(live(**scenario), Run(first.path))


@pytest.mark.parametrize("limit", [20_000, 60_000], ids=["in a checkpoint", "in a record"])
def test_a_full_disk_harms_neither_the_checkpoint_nor_the_records(killed, standing, limit):
    small = {"clock": "simulated", "rounds": 12} if limit > 20_000 else {"checkpoint_every": 1}
    whole, path = killed(**small, **{"model": "lenet"})
    limit = limit if limit > 20_000 else (path / "checkpoint.zip").stat().st_size // 2
    done = subprocess.run(
        [*SPLITBED, "resume", path, "--attach", standing.address, *BARE],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, f"error: cannot write {path}: File too large\n")
    assert records(Run(path)) == records(whole)[: len(records(Run(path)))]
    assert resume(path, standing.address, Callback()).resumed_after >= 3
    assert_the_same(whole, Run(path))


STATEFUL = ROOT / "tests" / "user" / "stateful.py"
PROFILED = {"clock": "simulated", "model": str(ROOT / "tests" / "user" / "profile.json")}


def test_without_a_checkpoint_a_saved_model_is_kept(tmp_path):
    path = shutil.copytree(ROOT / "tests" / "released" / "finished", tmp_path / "run")
    (path / "summary.json").write_text('{"status": "failed"}')
    before = {each: each.read_bytes() for each in path.iterdir()}
    with pytest.raises(SplitbedError, match="no checkpoint"):
        resume(path, None, Callback())
    assert before == {each: each.read_bytes() for each in path.iterdir()}


def test_edited_code_traces_and_profiles_are_refused_until_put_back(killed, standing, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "choice.py").write_text("EDGE = 0\n")
    (tmp_path / "link.csv").write_text("10\n20\n30\n")
    (tmp_path / "own.py").write_text(
        "from parts import choice\nfrom splitcore.planning import Assignment\n"
        "class Own:\n    def plan(self, s): return {0: Assignment(choice.EDGE, s.cuts[0])}\n"
    )
    model = str(shutil.copy(PROFILED["model"], tmp_path))
    devices = {"count": 2, "uplink": {"trace": "link.csv"}}
    whole, path = killed(clock="simulated", model=model, planner="own.py:Own", devices=devices)
    for name in "own.py", "parts/choice.py", "link.csv", "profile.json":
        content = (file := path / "code" / name).read_bytes()
        file.write_bytes(content.replace(b"0", b"1"))
        with pytest.raises(SplitbedError, match=f"{name} has changed"):
            resume(path, standing.address, Callback())
        file.write_bytes(content)
    resume(path, standing.address, Callback())
    assert_the_same(whole, Run(path))


def test_a_planner_may_keep_a_situation_and_a_built_in(killed, standing):
    whole, path = killed(**PROFILED, planner=f"{STATEFUL}:Remembering")
    assert resume(path, standing.address, Callback()).resumed_after == 3
    assert_the_same(whole, Run(path))


@pytest.mark.parametrize(("planner", "resumed_after"), [("Cycling", 0), ("Late", 2)])
def test_state_that_cannot_be_saved_is_reported_and_never_reset(
    killed, standing, planner, resumed_after
):
    whole, path = killed(**PROFILED, planner=f"{STATEFUL}:{planner}", checkpoint_every=1)
    (note,) = whole.summary["notes"]
    assert note.startswith("planner.turns")
    assert resume(path, standing.address, Callback()).resumed_after == resumed_after
    assert_the_same(whole, Run(path))
