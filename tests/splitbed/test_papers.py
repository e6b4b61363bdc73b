"""The papers' presets, and `splitbed reproduce` at a small size."""

import csv
import signal
import subprocess

import numpy as np
import pytest

from controller.run.in_process import simulate
from controller.run.workload import without_data
from harness import SPLITBED, Run, assert_trained_as_plain_pytorch, cli, wait_until
from splitbed.reproduce.findings import above_zero
from splitbed.reproduce.trials import profile_of
from splitbed.scenarios.load import read_scenario
from splitbed.sweeps.cache_key import identity
from splitbed.sweeps.intervals import interval

SHORT = ["--trials=3", "--set=rounds=40", "--set=world.context_rounds=10"]
SHORT += ["--set=planner.explore=2", "--set=planner.kappa=2"]


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_regret_flattens_once_each_context_is_explored():
    scenario = read_scenario("sd-hfsl-second", ["planner={name: matching, explore: 50}"])
    regret = simulate(scenario, without_data(scenario, profile_of(scenario)), lambda p: p.regret)
    for context in np.reshape(regret, (4, 250)):
        assert abs(context[100:].mean()) < context[:50].mean() / 10


@pytest.mark.parametrize("preset", ["sd-hfsl-paper", "u-psl-paper"])
def test_a_preset_needs_no_dataset(standing, tmp_path, monkeypatch, preset):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    done = cli(
        "run", preset, "--set=rounds=3", "--out=run", "--attach", standing.address, cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert 4 < Run(tmp_path / "run").summary["time_s"] / 3 < 8


@pytest.mark.parametrize(
    ("preset", "data"), [("sd-hfsl-paper", "cifar10"), ("u-psl-paper", "ham10000")]
)
def test_a_preset_runs_live(standing, datasets, tmp_path, monkeypatch, preset, data):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    settings = "rounds=2 clock=virtual model.width=0.125 devices.count=4 train.eval_samples=50"
    options = (f"--set={each}" for each in (*settings.split(), f"data.path={datasets / data}"))
    done = cli("run", preset, *options, "--out=run", "--attach", standing.address, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_trained_as_plain_pytorch(Run(tmp_path / "run"))


def test_a_trial_is_not_reused_once_the_users_planner_has_changed(tmp_path):
    scenario, seen = read_scenario("sd-hfsl-paper", [f"planner={tmp_path}/mine.py:Mine"]), set()
    for code in "one = 1", "one = 2":
        (tmp_path / "mine.py").write_text(code)
        seen.add(identity(scenario))
    assert len(seen) == 2


def test_a_verdict_follows_the_interval():
    assert interval([1, 2, 3]) == pytest.approx((2, 2 - 2.4841, 2 + 2.4841), abs=1e-3)
    trials = [1, 2, 3], [10, 11, 12], [-10, -11, -12]
    assert list(map(above_zero, trials)) == ["unclear", "holds", "fails"]


def test_sd_hfsl_continues_after_a_stop_and_writes_every_figure(tmp_path):
    command, trials = ["reproduce", "sd-hfsl", "--out=o", *SHORT], tmp_path / "o" / "trials"
    with subprocess.Popen([*SPLITBED, *command], cwd=tmp_path, stderr=subprocess.PIPE) as first:
        wait_until(lambda: len(list(trials.glob("*.npy"))) > 2, 120)
        first.send_signal(signal.SIGINT)
        assert (first.wait(60), first.stderr.read()) == (130, b"")
    kept = {path: path.stat().st_mtime_ns for path in trials.iterdir()}
    done = cli(*command, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{len(kept)} of 30 are done already" in done.stdout
    assert kept == {path: path.stat().st_mtime_ns for path in kept}

    names = ["table-4", *(f"figure-{n}" for n in ("2a", "2b", "2c", "2d", "2e", "2f", "3a", "3b"))]
    assert all(
        (tmp_path / "o" / f"{n}.{kind}").exists() for n in names for kind in ("pdf", "png", "csv")
    )
    last = {row["series"]: row for row in table(tmp_path / "o" / "figure-2a.csv")}
    assert float(last["non-cooperative"]["cumulative latency (s)"]) == pytest.approx(
        40 * 5, rel=0.01
    )
    assert table(tmp_path / "o" / "claims.csv")[0]["verdict"] == "holds"


def test_u_psl_trains_every_scheme_and_shows_the_smashed_data(datasets, tmp_path):
    tiny = "rounds=2", "train.eval_every=1", "train.eval_samples=20", "devices.count=2"
    options = "--train", "--trials=2", "--data", datasets, *(f"--set={each}" for each in tiny)
    done = cli("reproduce", "u-psl", "--out=o", *options, cwd=tmp_path, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Reduced size" in (tmp_path / "o" / "claims-training.md").read_text()
    schemes = {row["series"] for row in table(tmp_path / "o" / "figure-3-mnist-non-iid.csv")}
    assert schemes == {"U-PSL", "PSL", "SFL", "U-SFL"}
    assert all((tmp_path / "o" / f"figure-{number}.png").exists() for number in (4, 5, 6))


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "claims.md").write_text("mine")
    done = cli("reproduce", "u-psl", "--out=.", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "claims.md").read_text()) == (1, "mine")
