"""`splitbed run` as a user types it."""

import itertools
import shutil
import statistics

import pytest
import torch

from harness import NETS, PLANNERS, Run, cli, free_port
from splitcore.data.datasets import digits
from splitcore.learning.models import MODELS, Task


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quickstart")
    (folder / "controller.py").write_text("raise SystemExit('a file of the user was imported')")
    done = cli("run", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    (path,) = (folder / "runs").iterdir()
    return Run(path), done.stdout


def test_quickstart_saves_a_model_that_scores_what_it_says(quickstart):
    run, said = quickstart
    model, test = MODELS["lenet"](Task((1, 28, 28), 10)), digits.load().test
    model.load_state_dict(run.model())
    right = model(torch.from_numpy(test.x)).argmax(1).numpy() == test.y
    assert right.mean() == pytest.approx(run.summary["accuracy"])
    assert run.summary["accuracy"] >= 0.9
    for fact in f"{right.mean():.1%}", f"{run.summary['time_s']:.2f} s", "uplink", run.path.name:
        assert fact in said.partition("finished after 150 rounds")[2]


def test_quickstart_loses_no_device(quickstart):
    assert "lost" not in quickstart[0].summary["device_rounds"]


def test_quickstart_changes_its_plan_with_the_context(quickstart):
    def usual_cuts(context):
        rounds = (line for line in quickstart[0].rounds[75:] if line["context"] == context)
        return statistics.mode(str([d["cuts"] for d in line["devices"]]) for line in rounds)

    assert len({usual_cuts(context) for context in range(3)}) > 1


def test_quickstart_predicts_better_the_second_time_that_it_meets_a_context(quickstart):
    def error(number):
        devices = quickstart[0].rounds[number - 1]["devices"]
        return statistics.mean(abs(d["predicted_s"] / d["latency_s"] - 1) for d in devices)

    assert statistics.median(map(error, range(101, 106))) < error(26) / 2


def test_the_folder_holds_what_the_docs_promise(quickstart):
    run, _ = quickstart
    assert (run.summary["format"], run.summary["status"]) == (1, "finished")
    assert [line["round"] for line in run.rounds] == list(range(1, 151))
    assert [line["accuracy"] is not None for line in run.rounds] == ([False] * 9 + [True]) * 15
    assert [line["time_s"] for line in run.rounds] == pytest.approx(
        list(itertools.accumulate(line["latency_s"] for line in run.rounds))
    )
    assert sum(run.summary["spent"].values()) == pytest.approx(run.summary["time_s"])
    roles = sorted(node["role"] for node in run.nodes.values())
    assert roles == ["controller"] + ["device"] * 6 + ["edge"] * 2


def test_quickstart_says_where_to_watch_and_leaves_a_report(quickstart):
    run, said = quickstart
    assert said.startswith("dashboard at http://127.0.0.1:")
    assert said.endswith(f"{run.path.name}/report.html\n")
    assert f"{run.summary['accuracy']:.1%}" in (run.path / "report.html").read_text()
    assert (run.path / "trace.json").exists()
    assert f"{run.summary['fidelity']['compute_error_median']:+.0%} against FLOPs" in said


@pytest.fixture
def attached(standing, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    return lambda *words: cli(
        "run", "--attach", standing.address, "--no-report", *words, cwd=tmp_path
    )


def test_a_saved_scenario_runs_again_without_the_original_code(attached, tmp_path):
    shutil.copy(NETS, tmp_path)
    settings = "model=nets.py:small", "rounds=3", "emulation.compute=modelled", "devices.count=4"
    attached("--out", "first", *(f"--set={setting}" for setting in settings))
    (tmp_path / "nets.py").unlink()
    assert attached("first/scenario.yaml", "--out", "second").returncode == 0
    first, second = Run(tmp_path / "first"), Run(tmp_path / "second")
    torch.testing.assert_close(first.model(), second.model(), atol=0, rtol=0)
    assert first.summary["time_s"] == second.summary["time_s"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--set=trian.lr=1", "unknown key 'trian'; did you mean 'train'?"),
        ("--set=devices.uplink=30", "30 is not a rate"),
        ("--set=planner={name: fixed, cuts: [3, 9]}", "cuts at [i, j] with 1 <= i < j <= 4"),
        ("--set=planner={name: fixed, cut: [1, 2]}", "did you mean 'cuts'?"),
        ("--set=planner=lscr", "did you mean 'lscra'?"),
        (f"--set=planner={PLANNERS}:Crowded", "shares of edge-0 add up to more than all of it"),
        ("--set=model=net.py:build", "there is no file"),
        (f"--set=model={NETS}:smal", "did you mean 'small'?"),
        (f"--set=model={NETS}:mismatched", "shapes cannot be multiplied"),
        ("--set=data={name: npz, path: x.npz}", "cannot read"),
        ("--set=train.lr=1e30", "training diverged"),
        ("missing.yaml", "there is no scenario file missing.yaml"),
        ("quikstart", "did you mean 'quickstart'?"),
        ("--out=/", "a run is never overwritten"),
        ("--attach=nowhere", "write HOST:PORT"),
    ],
)
def test_a_mistake_gets_one_clear_line(attached, arguments, complaint):
    done = attached(arguments)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert complaint in line


def test_attaching_to_nothing_gives_up(tmp_path):
    done = cli("run", "--attach", f"127.0.0.1:{free_port()}", cwd=tmp_path)
    assert done.returncode == 1
    assert "no testbed answers" in done.stderr
    assert not list(tmp_path.iterdir())
