"""The tutorial and the how-tos work as they are written, but for their length."""

import glob
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import splitbed
from controller.planners import PLANNERS
from manual import blocks, file_name
from splitbed.cli import app


@pytest.fixture
def follow(standing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)

    def follow(page, *sweep_options):
        briefly = {
            "run": ["--set=rounds=2", "--set=devices.count=4", "--attach", standing.address],
            "sweep": ["--set=rounds=2", "--seeds=2", *sweep_options],
        }
        for language, text in blocks(page):
            if name := file_name(text):
                Path(name).write_text(text)
            elif language == "python":
                exec(text, {})
            for line in text.splitlines() if language == "sh" else ():
                words = [w for word in shlex.split(line)[1:] for w in glob.glob(word) or [word]]
                done = CliRunner().invoke(app, [*words, *briefly.get(words[0], ())])
                assert done.exit_code == 0, (line, done.output, done.exception)

    return follow


def test_the_tutorial_compares_a_new_planner_with_every_baseline_in_under_40_lines(follow):
    follow("tutorial.md", "--jobs=1")
    table = pd.read_csv("runs/sweep-crowded/table.csv")
    assert list(table.planner) == ["mine.py:Soonest", *PLANNERS]
    assert (table.latency_s_low < table.latency_s_high).all()
    assert Path("runs/sweep-crowded/means.pdf").read_bytes().startswith(b"%PDF")
    assert sum(Path(name).read_text().count("\n") for name in ("mine.py", "crowded.yaml")) < 40


@pytest.mark.parametrize("page", ["planners.md", "models.md", "data.md"])
def test_a_how_to_trains_with_the_readers_own_file(follow, page):
    follow(page)
    (run,) = map(splitbed.load, Path("runs").iterdir())
    assert run.scenario.user_files()
    assert run.summary["device_rounds"]["ok"] > 0


def test_the_sweep_how_to_in_real_time_goes_one_run_at_a_time_on_one_warm_testbed(follow):
    small = "clock=realtime", "devices.count=1", "edges.count=1", "train.batch_size=8"
    follow("sweeps.md", "--jobs=2", "--seeds=1", *(f"--set={each}" for each in small))
    table, runs = (pd.read_csv(f"runs/sweep-quickstart/{name}.csv") for name in ("table", "runs"))
    assert (len(table), list(table.reached)) == (4, [0] * 4)
    assert table.accuracy.notna().all()
    assert table.time_to_target_s.isna().all()
    # A testbed takes one run at a time, so runs on the same processes never overlapped.
    assert len({Path(folder, "nodes.json").read_text() for folder in runs.folder}) == 1
