"""Sweeps: their numbers, what they reuse, and how they stop."""

import csv
import io
import itertools
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import stats

import splitbed
from harness import ROOT, SPLITBED, is_running, wait_until
from splitbed.scenarios.load import read_scenario
from splitbed.sweeps import grid, tables
from splitbed.sweeps.cache_key import data_digest
from splitbed.sweeps.figures import draw
from splitbed.sweeps.runs import CachedRun
from splitbed.sweeps.statistics import Setting, setting_table

QUICK = {"clock": "simulated", "model": str(ROOT / "tests/user/profile.json"), "rounds": 3}
MINE = """
from splitcore.planning import Assignment
from choices import DEVICES

class Mine:
    def plan(self, situation):
        return {device: Assignment(0, situation.cuts[0]) for device in range(DEVICES)}

class Broken:
    def plan(self, situation):
        return 1 / 0 if situation.seed == 1 else {}
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder, "results").glob("*.json")}


def test_a_sweep_agrees_with_single_runs_and_remakes_only_what_changed(simulate, capsys):
    Path("mine.py").write_text(MINE)
    Path("choices.py").write_text("DEVICES = 1")
    vary = {"planner": ["fixed", "mine.py:Mine", "mine.py:Broken"]}
    found = splitbed.sweep(QUICK, vary, seeds=3, jobs=2)
    fixed, mine = (
        [
            simulate(**QUICK, seed=seed, planner=planner, devices={}).summary["time_s"] / 3
            for seed in range(3)
        ]
        for planner in ("fixed", f"{Path.cwd()}/mine.py:Mine")
    )
    row = found.table.iloc[1]
    own, paired = stats.ttest_1samp(mine, 0), stats.ttest_rel(mine, fixed)
    assert (row.latency_s_low, row.latency_s_high) == pytest.approx(own.confidence_interval())
    assert (row.latency_s_diff_low, row.latency_s_diff_high) == pytest.approx(
        paired.confidence_interval()
    )

    assert list(found.failures) == ["mine.py:Broken"]
    assert "return 1 / 0 if" in capsys.readouterr().err
    assert np.isnan(found.table.latency_s[2]), "the seeds that it survived must not speak for it"

    before = results(found.path)
    Path("choices.py").write_text("DEVICES = 2")
    again = splitbed.sweep(QUICK, {"planner": vary["planner"][:2]}, seeds=3, jobs=1)
    assert (list(found.table.participants[:2]), list(again.table.participants)) == ([6, 1], [6, 2])
    assert before.items() <= results(found.path).items()
    assert len(results(found.path)) == len(before) + 3


def test_data_is_identified_by_its_contents_even_when_a_function_reads_it():
    Path("d.py").write_text(
        "import numpy\ndef make():\n"
        "    return [[(row, 0) for row in numpy.load('x.npz')['x_train']]] * 2"
    )
    for data in "{name: npz, path: x.npz}", "d.py:make":
        scenario, digests = read_scenario("quickstart", [f"data={data}"]), []
        for value in 0.0, 1.0:
            np.savez("x.npz", x_train=np.full((4, 2), value))
            digests += [data_digest(scenario), data_digest(scenario)]
        assert digests[0] == digests[1] != digests[2] == digests[3]


def test_ctrl_c_leaves_no_process_and_the_next_sweep_continues(capsys):
    settings = [f"--set={key}={value}" for key, value in (QUICK | {"rounds": 30}).items()]
    command = [*SPLITBED, "sweep", *settings, "--set=planner=fixed", "--seeds=200", "--out=o"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as first:
        try:
            wait_until(lambda: len(results("o")) > 2)
            with pytest.raises(splitbed.SplitbedError, match="another command is writing o"):
                splitbed.sweep(QUICK, out="o")
            family = psutil.Process(first.pid).children(recursive=True)
        finally:
            os.killpg(first.pid, signal.SIGINT)
        assert (first.wait(60), first.stderr.read()) == (130, b"")
    wait_until(lambda: not any(is_running(process.pid) for process in family), 10)
    cached = results("o")
    changes = QUICK | {"rounds": 30, "planner": "fixed"}
    found = splitbed.sweep("quickstart", None, changes, seeds=len(cached) + 2, jobs=1, out="o")
    assert f"runs: {len(cached)} of {len(cached) + 2} are done already" in capsys.readouterr().out
    assert cached.items() < results("o").items()
    assert len(found.runs) == len(cached) + 2


def made_up(name, *accuracies):
    """A setting whose rounds take a second, with a list of accuracies for each seed."""
    columns = [(key, float) for key in ("round", "time_s", "latency_s", "participants", "accuracy")]
    runs = {
        seed: CachedRun(
            {"accuracy": each[-1]},
            np.array([(n, n, 1, 2, a) for n, a in enumerate(each, 1)], columns),
            None,
        )
        for seed, each in enumerate(accuracies)
    }
    return Setting(grid.Point({"name": name}, splitbed.Scenario()), runs)


def test_the_time_to_a_target_has_a_mean_only_if_every_seed_reaches_it():
    nan = np.nan
    settings = [
        made_up("sure", [0.5, 0.9, 0.8, 0.95], [nan, 0.2, 0.3, 0.91]),
        made_up("lucky", [0.99, 0.9, 0.9, 0.9], [0.1, 0.2, 0.3, 0.89]),
    ]
    table = setting_table(settings, 0.9)
    assert list(table.reached) == [2, 1]
    assert list(table.time_to_target_s) == pytest.approx([3, nan], nan_ok=True)
    assert [row[-1] for row in tables.format_rows(table, ["name"], 0.9)] == [
        "time to 90% (s)",
        "3 ± 13",
        "1 of 2 reached",
    ]


def test_names_stay_text_in_every_output():
    names = "=1+1", "[red]<script>", r"$\bad_{$ 5% & #"
    settings = [made_up(name, [0.1], [0.2]) for name in names]
    table = setting_table(settings, None)
    rows = tables.format_rows(table, ["name"], None)
    written = [row["name"] for row in csv.DictReader(io.StringIO(tables.as_csv(table)))]
    assert written == ["'=1+1", *names[1:]]
    assert all(name in tables.as_text(rows, 1) for name in names)
    assert r"\$\textbackslash{}bad\_\{\$ 5\% \& \#" in tables.as_latex(rows, 1)
    for figure in draw(settings, table, None).values():
        figure.savefig(svg := io.StringIO(), format="svg")
        assert "<script>" not in svg.getvalue()


def test_vary_reads_yaml_and_a_section_never_undoes_a_key_inside_it():
    options = (
        "train.lr=1e-3,0.1",
        "train={batch_size: 8}",
        "planner=/a/b.py:C, {name: fixed, cuts: [1, 4]}",
    )
    points = grid.points("quickstart", [], grid.read_axes(options), baselines=False)
    assert [(p.scenario.train.lr, p.values["planner"]) for p in points] == list(
        itertools.product((0.001, 0.1), ("b.py:C", "{name: fixed, cuts: [1, 4]}"))
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"vary": {"seed": [1, 2]}}, "seed cannot vary"),
        ({"vary": {"planner": "greedy"}}, "give a list of the values"),
        ({"vary": {"devices.uplink": ["5 Mbit/s", 30]}}, "30 is not a rate"),
        ({"vary": {"planner": ["gone.py:Mine"]}}, "planner: there is no file"),
        ({"target": 90}, "such as 0.9"),
        ({"target": 0.9}, "a simulation has no accuracy"),
        ({"seeds": 0}, "seeds: say how many"),
        ({"out": ROOT / "docs"}, "holds something else"),
    ],
)
def test_a_mistake_is_refused_before_any_run(arguments, complaint):
    with pytest.raises(splitbed.SplitbedError, match=complaint):
        splitbed.sweep(QUICK, **arguments)
    assert not list(Path().rglob("rounds.jsonl"))
