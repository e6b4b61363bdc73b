"""Reports, traces and comparisons, against the records that they are made from."""

import copy
import itertools
import json
import shutil
from collections import defaultdict
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from browsing import HOSTILE, chromium, opened
from harness import NETS, Run
from splitbed.cli import app
from splitbed.report import figures, write_pages
from splitbed.report.history import Recorder
from splitbed.report.perfetto import perfetto_trace
from splitbed.report.reading import read_history
from splitbed.results.fidelity import FidelityMeter, fidelity


@pytest.fixture(scope="module")
def trained(standing, tmp_path_factory):
    """Four devices in real time, with names that must stay text."""
    done = standing.run(
        tmp_path_factory.mktemp("trained"),
        name=HOSTILE,
        clock="realtime",
        rounds=4,
        planner="fixed",
        model=f"{NETS}:small",
        train={"eval_every": 2, "lr": 0.02},
        devices=[{"count": 2, "name": HOSTILE}, {"count": 2, "name": "=1+1"}],
        edges={"speed": "1 GFLOP/s", "link": "100 Mbit/s"},
    )
    write_pages(done.path)
    return done


@pytest.fixture(scope="module")
def crowded(standing, tmp_path_factory):
    """Two hundred devices, some of them late."""
    scenario = {"rounds": 12, "scheme": "u-sfl", "planner": "fixed", "deadline": "40 ms"}
    return standing.run(
        tmp_path_factory.mktemp("crowded"),
        name="_crowded",
        clock="simulated",
        devices={"count": 200},
        world={"speed_noise": 0.1},
        emulation={"compute": "modelled"},
        **scenario,
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)])


def rewritten(run, folder, rounds):
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("report.html", "trace.json"))
    (folder / "rounds.jsonl").write_text("".join(json.dumps(line) + "\n" for line in rounds))
    return folder


def test_the_report_opens_offline_with_every_chart_and_names_stay_text(trained, browser):
    with opened(browser, (trained.path / "report.html").as_uri(), offline=True) as page:
        assert page.locator("#name").text_content() == HOSTILE
        assert page.title().startswith("<script>")
        assert page.locator("script, #x").count() == 0
        groups = page.locator("#devices td.text").all_text_contents()
        assert groups == [HOSTILE, HOSTILE, "=1+1", "=1+1"]
        wanted = "accuracy accuracy_time loss loss_time time gantt cuts association estimates"
        for name in *wanted.split(), "regret", "bytes", "fidelity":
            assert page.locator(f"#chart-{name} svg").bounding_box()["height"] > 100
        straggler = trained.rounds[-1]["straggler"]
        assert f"straggler: {straggler}" in page.locator("#chart-gantt").text_content()
        assert f"{trained.summary['accuracy']:.1%}" in page.locator(".tiles").text_content()
        assert f"{trained.summary['fidelity']['lag']:+.1%}" in page.inner_text("#fidelity")


def test_a_report_of_200_devices_shows_them_all_and_fits_the_window(crowded, browser):
    assert report(crowded.path).exit_code == 0
    late = sum(device["status"] == "late" for device in crowded.rounds[-1]["devices"])
    with opened(browser, (crowded.path / "report.html").as_uri(), offline=True) as page:
        assert page.locator(".node.device").count() == 200
        assert page.locator(".node.late").count() == late > 0
        assert page.locator("#chart-accuracy, #chart-fidelity").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_figures_plot_the_numbers_of_the_records(trained):
    drawn = figures(trained.path)
    evaluated = [[r["time_s"], r["accuracy"]] for r in trained.rounds if r["accuracy"] is not None]
    assert drawn["accuracy_time"].axes[0].lines[0].get_xydata().tolist() == evaluated
    assert drawn["regret"].axes[0].lines[0].get_ydata().tolist() == pytest.approx(
        list(itertools.accumulate(line["regret"] for line in trained.rounds))
    )
    top = drawn["time"].axes[0].dataLim.ymax
    longest = max(max(r["latency_s"], r.get("predicted_s") or 0) for r in trained.rounds)
    assert top == pytest.approx(longest)
    sent = sum(device["up_bytes"] + device["down_bytes"] for device in trained.device_rounds)
    sent += sum(t["bytes"] for r in trained.rounds for e in r["edges"] for t in e["received"])
    axes = drawn["bytes"].axes[0]
    unit = {"(kB)": 1e3, "(MB)": 1e6}[axes.get_xlabel().split()[-1]]
    assert unit * sum(bar.get_width() for bar in axes.patches) == pytest.approx(sent / 4)


def slices_and_arrows(events):
    """As Perfetto reads them: no two slices of a thread overlap, and a flow binds to a slice."""
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    threads, flows = defaultdict(list), defaultdict(dict)
    for event in (e for e in events if e["ph"] == "X"):
        threads[event["pid"], event["tid"]].append(event | {"node": names[event["pid"]]})
    for slices in threads.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    for end in (e for e in events if e["ph"] in "sf"):
        own = threads[end["pid"], end["tid"]]
        (flows[end["id"]][end["ph"]],) = (s for s in own if 0 < end["ts"] - s["ts"] < s["dur"])
    return [s for slices in threads.values() for s in slices], list(flows.values())


def test_the_trace_has_every_step_and_an_arrow_from_each_transfer_to_its_receiver(trained):
    events = json.loads((trained.path / "trace.json").read_text())["traceEvents"]
    slices, arrows = slices_and_arrows(events)
    steps = [step for device in trained.device_rounds for step in device["steps"]]
    traced = [each for each in slices if each["name"] in {step["name"] for step in steps}]
    assert len(traced) == len(steps)
    seconds = sum(step["duration_s"] for step in steps)
    assert sum(each["dur"] for each in traced) == pytest.approx(1e6 * seconds, abs=len(steps))
    assert len(arrows) == sum("bytes" in each["args"] and each["dur"] > 0 for each in slices) > 0
    assert all(a["s"]["node"] != a["f"]["node"] and a["s"]["ts"] < a["f"]["ts"] for a in arrows)
    fed = {(arrow["s"]["name"], arrow["f"]["name"]) for arrow in arrows}
    assert {("send_activations", "body_forward"), ("return_gradients", "head_backward")} <= fed


def test_overlapping_steps_get_lanes_and_arrows_keep_to_their_micro_batch(trained):
    record = copy.deepcopy(trained.rounds[0])
    record["devices"][0]["steps"] = [
        {"name": name, "resource": on, "start_s": at, "duration_s": 0.002, "micro_batch": batch}
        for name, on, starts in (("send", "up", (0, 0.001)), ("body", "edge", (0.003, 0.005)))
        for batch, at in enumerate(starts)
    ]
    recorder = Recorder("", read_history(trained.path).scenario)
    recorder.add(record)
    _, arrows = slices_and_arrows(json.loads(perfetto_trace(recorder.history({})))["traceEvents"])
    ends = [(a["s"]["ts"], a["f"]["ts"]) for a in arrows if a["s"]["name"] == "send"]
    assert ends == [(0, 3000), (1000, 5000)]


def test_a_long_run_keeps_the_steps_of_its_first_slowest_and_last_rounds(trained):
    recorder = Recorder("", read_history(trained.path).scenario, whole_steps=1)
    for number, seconds in enumerate([1, 2, 9, 3, 4], 1):
        recorder.add(trained.rounds[0] | {"round": number, "latency_s": seconds})
    assert [record["round"] for record in recorder.history({}).whole] == [1, 3, 5]


def test_faults_and_nodes_that_go_and_come_are_marked(trained, tmp_path, browser):
    rounds = copy.deepcopy(trained.rounds)
    rounds[1]["faults"] = [{"kind": "pause", "node": "device-1"}]
    rounds[1]["devices"][1]["status"] = "lost"
    rounds[3]["devices"].append(rounds[3]["devices"][0] | {"id": "device-4"})
    write_pages(folder := rewritten(trained, tmp_path / "run", rounds))
    with opened(browser, (folder / "report.html").as_uri(), offline=True) as page:
        assert [row.split() for row in page.locator("#events tbody tr").all_inner_texts()] == [
            ["2", "device-1", "pause"],
            ["2", "device-1", "lost"],
            ["3", "device-1", "return"],
            ["4", "device-4", "join"],
        ]
        for sign in "fault", "lost or left", "joined or returned":
            assert sign in page.locator("#chart-time").text_content()


def test_a_run_that_was_killed_in_its_first_line_still_has_a_report(trained, tmp_path):
    folder = rewritten(trained, tmp_path / "run", [])
    (folder / "summary.json").unlink()
    (folder / "rounds.jsonl").write_text('{"round": 1, "laten')
    assert report(folder).exit_code == 0
    assert ">unfinished<" in (folder / "report.html").read_text()


def test_runs_are_compared_on_a_page_and_in_figures_for_print(trained, crowded, tmp_path, browser):
    assert report(trained.path, crowded.path, "--out", tmp_path).exit_code == 0
    with opened(browser, (tmp_path / "report.html").as_uri(), offline=True) as page:
        assert page.locator("#runs b").all_text_contents() == [HOSTILE, "_crowded"]
        assert page.locator("script, #x").count() == 0
        legend = page.locator("#chart-latency svg").text_content()
        assert "<script>" in legend
        assert "_crowded" in legend
        scheme = page.locator("#differences tr", has_text="scheme")
        assert scheme.inner_text().split() == ["scheme", "sd-hfsl", "u-sfl"]
    for name in "accuracy_time", "latency", "time":
        assert ElementTree.parse(tmp_path / f"{name}.svg").getroot().tag.endswith("svg")
        pdf = (tmp_path / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf


def test_chosen_rounds_are_read_whole(crowded):
    history = read_history(crowded.path, range(2, 12))
    assert [record["round"] for record in history.whole] == list(range(2, 12))
    assert len(read_history(crowded.path).whole) < 10


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("nowhere", "nowhere is not a folder"),
        (".", "has no rounds.jsonl"),
        ("run run", "named twice"),
        ("run damaged --out run", "is a run's folder"),
        ("run --rounds 9-3", "write a round or a range"),
        ("run --rounds 99", "has no such round"),
        ("damaged", "rounds.jsonl, line 2, is damaged"),
    ],
)
def test_a_mistake_gets_one_line(trained, tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    rewritten(trained, tmp_path / "run", trained.rounds)
    rewritten(trained, tmp_path / "damaged", [trained.rounds[0], {"round": 2}])
    done = report(*arguments.split())
    (line,) = done.stderr.splitlines()
    assert done.exit_code == 1
    assert complaint in line
    assert not list(tmp_path.rglob("*.html"))


def test_fidelity_is_the_arithmetic_of_the_records(trained):
    def device(up, down, seconds, airtime=None):
        step = {"resource": "device", "flops": 100, "duration_s": seconds}
        rates = {"uplink_bps": 10, "downlink_bps": 20, "achieved_up_bps": up}
        return rates | {
            "achieved_down_bps": down,
            "airtime": airtime,
            "flops_per_s": 50,
            "steps": [step],
        }

    scenario = read_history(trained.path).scenario
    steady = scenario["devices"][0] | {"count": 1}
    scenario["devices"] = [steady, steady | {"delay": ["0 ms", "5 ms"]}]
    gauge, delayed = FidelityMeter(scenario), device(1, 1, 2)
    rounds = [
        {
            "latency_s": 4,
            "lag_s": 0.5,
            "host_flops_per_s": 8,
            "devices": [device(9, 21, 3), delayed],
        },
        {
            "latency_s": 6,
            "lag_s": 0.0,
            "host_flops_per_s": 10,
            "devices": [device(4, None, 4, airtime=0.25), delayed],
        },
    ]
    assert fidelity([gauge.errors(record) for record in rounds]) == pytest.approx(
        {
            "lag": 0.05,
            "link_error_median": -0.1,
            "link_error_worst": -0.2,
            "compute_error_median": 0.25,
            "compute_error_p5": 0,
            "compute_error_p95": 0.925,
            "host_drift": 0.25,
        }
    )


def test_a_summary_states_only_the_fidelity_that_its_clock_measures(trained, crowded):
    assert None not in trained.summary["fidelity"].values()
    assert set(crowded.summary["fidelity"].values()) == {None}
    assert read_history(trained.path).fidelity == Run(trained.path).summary["fidelity"]
