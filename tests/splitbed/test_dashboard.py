"""The dashboard in a browser while runs go on, and what else `splitbed run` puts around a run."""

import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from browsing import HOSTILE, chromium, opened
from controller.run.event_log import EventLog
from harness import NETS, SPLITBED, Run, write
from splitbed.dashboard import dashboard
from splitbed.dashboard.testbed import testbed_at as watching
from splitbed.launch.interactive import run_interactively
from splitbed.launch.launch import launch
from splitbed.report.live import Snapshot
from splitbed.scenarios.load import read_scenario
from splitcore.errors import SplitbedError
from splitcore.wire.v1.controller_pb2 import Event, Seen, Started

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def token(standing, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)


@contextmanager
def running(*arguments):
    """The command, and the address that it prints."""
    command = [*SPLITBED, *map(str, arguments)]
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, process.stdout.readline().removeprefix("dashboard at ").strip()
        finally:
            if process.poll() is None:
                process.kill()


def fetch(url, **request):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, **request), timeout=60) as answer:
            return answer.status
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code


def test_a_page_follows_a_live_run_to_its_end(standing, token, browser, tmp_path):
    scenario = {
        "name": HOSTILE,
        "rounds": 1_000_000,
        "clock": "realtime",
        "model": f"{NETS}:small",
        "train": {"lr": 0.02, "eval_every": 2},
        "devices": {"count": 4, "name": HOSTILE},
        "edges": {"speed": "1 GFLOP/s", "link": "100 Mbit/s"},
    }
    words = "run", write(tmp_path, scenario), "--attach", standing.address, "--out", tmp_path / "o"
    with running(*words) as (process, url), opened(browser, url) as page:
        listening = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        expect(page.locator(".node.device.ok")).to_have_count(4)
        expect(page.locator("#status")).to_have_text("running")
        expect(page.locator("#round")).not_to_have_text(page.inner_text("#round"))
        assert page.locator("#name").text_content() == HOSTILE
        assert page.locator("body script, #x").count() == 0

        gantt = page.locator("[data-name=gantt]")
        expect(gantt).to_be_empty()  # out of view, so not drawn
        gantt.evaluate("slot => slot.scrollIntoView()")
        expect(gantt).to_contain_text("straggler")

        process.send_signal(signal.SIGINT)
        _, complaints = process.communicate(timeout=60)
        assert (process.returncode, complaints) == (130, "")
        last = Run(tmp_path / "o").rounds[-1]
        expect(page.locator("#status")).to_have_text("interrupted")
        expect(gantt).to_contain_text(f"Round {last['round']}, the latest")
        assert page.locator("#devices td:nth-child(4)").all_inner_texts() == [
            device["edge"] for device in last["devices"]
        ]
    assert ">interrupted<" in (tmp_path / "o" / "report.html").read_text()


def test_a_testbeds_dashboard_shows_each_run_that_is_attached(standing, token, simulate, browser):
    simulate(name="first", rounds=3, devices={"count": 3})
    with watching(standing.address) as testbed, dashboard("127.0.0.1:0", testbed.snapshot) as url:
        with opened(browser, url) as page:
            expect(page.locator("#name")).to_have_text("first")
            expect(page.locator(".node.device")).to_have_count(3)
            simulate(name="second", rounds=8, devices={"count": 200}, planner="fixed")
            expect(page.locator("h1")).to_have_text("second finished")
            expect(page.locator("#round")).to_have_text("8")
            expect(page.locator("#devices tbody tr")).to_have_count(200)
            expect(page.locator("#chart-time svg")).to_be_visible()
        assert len(testbed.snapshot().history.rounds) == 8


def test_watching_needs_the_token(standing, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", "another")
    with pytest.raises(SplitbedError, match="token"), watching(standing.address):
        pass


def test_the_event_log_drops_its_oldest_rounds_and_repeats_none():
    log = EventLog(kept_bytes=3)
    log.add(Event(started=Started(scenario_json="{}")))
    for line in b"1", b"2", b"3", b"4":
        log.add(Event(round_json=line))
    first = log.since(Seen())
    log.add(Event(round_json=b"5"))
    second = log.since(first.seen)
    assert (first.rounds_json, first.HasField("started")) == ([b"2", b"3", b"4"], True)
    assert (second.rounds_json, second.HasField("started")) == ([b"5"], False)


def test_dashboards_share_no_port_and_answer_only_reads_by_a_loopback_name():
    nothing = partial(Snapshot, "", None, "")
    with dashboard("127.0.0.1:0", nothing) as url, dashboard("127.0.0.1:0", nothing) as other:
        assert url != other
        update = url.replace("?", "update?")
        assert fetch(url) == fetch(update, headers={"Host": "localhost:9"}) == 200
        assert fetch(update, headers={"Host": "rebound.example"}) == 400
        assert fetch(update, method="POST") == 405
        taken = url.split("/")[2]
        with pytest.raises(SplitbedError, match="port is busy"), dashboard(taken, nothing):
            pass


def test_a_dashboard_refuses_every_request_without_its_own_token():
    nothing = partial(Snapshot, "", None, "")
    with dashboard("127.0.0.1:0", nothing) as url, dashboard("127.0.0.1:0", nothing) as other:
        base, own = url.split("?")
        for path in "", "update", "dashboard.js":
            assert fetch(f"{base}{path}?{own}") == 200
            for query in "", "token=", "token=%C3%A9", own[:-1], other.split("?")[1]:
                assert fetch(f"{base}{path}?{query}") == 403


def test_an_unwatched_dashboard_loads_no_server_and_no_plots():
    program = """
import json, sys
from splitbed.launch.interactive import dashboard
with dashboard("127.0.0.1:0", None): pass
print(json.dumps(list(sys.modules)))
"""
    loaded = json.loads(subprocess.check_output([sys.executable, "-P", "-c", program], timeout=60))
    assert not {"uvicorn", "starlette", "jinja2", "matplotlib", "tensorboard"} & set(loaded)


@pytest.fixture
def start(standing, token, tmp_path):
    def start(settings, callback):
        scenario = read_scenario("quickstart", ["rounds=3", "devices.count=4", *settings])
        return launch(scenario, "", tmp_path / "o", standing.address, callback)

    return start


def test_a_failed_run_has_a_report_that_says_why(start):
    diverging = partial(start, ["train.lr=1e30"])
    folder = run_interactively(diverging, dashboard_port=None, report=True, tensorboard=False)
    assert folder.summary["status"] == "failed"
    assert "training diverged" in (folder.path / "report.html").read_text()


def test_a_report_that_cannot_be_written_loses_nothing_else(start, capsys):
    def obstructed(callback):
        folder = start(["clock=simulated"], callback)
        (folder.path / "trace.json").mkdir()
        return folder

    run = Run(
        run_interactively(obstructed, dashboard_port=None, report=True, tensorboard=True).path
    )
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("warning: the run is saved, but its report is not")
    assert (run.summary["status"], len(run.rounds)) == ("finished", 3)
    scalars = EventAccumulator(str(run.path / "tensorboard")).Reload().Tensors("time/latency_s")
    assert [(each.step, each.tensor_proto.float_val[0]) for each in scalars] == [
        (line["round"], pytest.approx(line["latency_s"])) for line in run.rounds
    ]
