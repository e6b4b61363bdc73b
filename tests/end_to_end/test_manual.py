"""The tutorial and the how-tos work as written. The tests only shorten their runs."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import splitbed
from controller.planners import PLANNERS
from harness import ROOT
from manual import blocks, file_name
from splitbed.cli import app


@pytest.fixture
def follow(standing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)

    def follow(page, *sweep_options):
        short_run_options = {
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
                done = CliRunner().invoke(app, [*words, *short_run_options.get(words[0], ())])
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


def test_the_sweep_how_to_runs_realtime_settings_one_at_a_time_on_one_testbed(follow):
    small = "clock=realtime", "devices.count=1", "edges.count=1", "train.batch_size=8"
    follow("sweeps.md", "--jobs=2", "--seeds=1", *(f"--set={change}" for change in small))
    table, runs = (pd.read_csv(f"runs/sweep-quickstart/{name}.csv") for name in ("table", "runs"))
    assert (len(table), list(table.reached)) == (4, [0] * 4)
    assert table.accuracy.notna().all()
    assert table.time_to_target_s.isna().all()
    # A testbed takes one run at a time, so runs on the same processes never overlapped.
    assert len({Path(folder, "nodes.json").read_text() for folder in runs.folder}) == 1


def test_the_scheme_added_in_the_extending_page_trains_as_plain_pytorch_does(tmp_path):
    for package in "splitcore", "controller", "device_agent", "edge_server", "splitbed":
        shutil.copytree(ROOT / package, tmp_path / package)
    example = dict(blocks("extending.md"))
    for file, pattern, replacement in [
        ("splitcore/schedule/schemes.py", r"(?m)^SCHEMES\b.*\{\n", rf"\g<0>{example['python']}"),
        ("splitbed/verify/reference.py", r'"sl": ([\w.]+)', r'\g<0>, "u-sl": \1'),
    ]:
        text, count = re.subn(pattern, replacement, (tmp_path / file).read_text())
        assert count == 1, f"docs/extending.md no longer describes {file}"
        (tmp_path / file).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(example["sh"])],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "u-sl with 3 devices" in done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_relative_link_leads_to_an_existing_file_and_heading():
    broken = []
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
