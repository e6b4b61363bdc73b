"""What the report and the dashboard cost: python benchmarks/pages.py [--repeats N] [--smoke]

The dashboard is watched by headless Chromium on the same host, whose own work counts too.
"""

import argparse
import json
import shutil
import subprocess
import time

from playwright.sync_api import sync_playwright
from table import CHANGE, HEADER, SECONDS, Figure, rows
from watching import SPLITBED, round_ends, scratch, splitbed_run, started

QUIET = "gpu", "quic", "background-networking", "component-update", "sync"


def report(smoke):
    rounds, devices = (20, 10) if smoke else (1000, 100)
    given = {
        "clock": "simulated",
        "rounds": rounds,
        "data": {"name": "digits", "shards": 25},
        "devices": {"count": devices},
        "edges": {"count": 10},
        "world": {"speed_noise": 0.1, "link_noise": 0.2},
        "planner": "matching",
    }
    with scratch() as folder:
        _seconds(splitbed_run(given, run := folder / "run"))
        seconds = _seconds([*SPLITBED, "report", run])
        what = f"{rounds:,} rounds of {devices} devices"
        yield Figure(f"`splitbed report`, {what}", seconds, SECONDS, 10)
        for name, most in ("report.html", 15), ("trace.json", None):
            yield Figure(f"{name}, {what}", (run / name).stat().st_size / 1e6, "{:.1f} MB", most)

        for preset in "quickstart", "sd-hfsl-paper":
            command = [*SPLITBED, "run", preset, *["--set=rounds=3"] * smoke, "--out"]
            bare = _seconds([*command, folder / f"{preset}-bare", "--no-report", "--no-dashboard"])
            added = _seconds([*command, folder / preset]) - bare
            yield Figure(f"`splitbed run {preset}` with no pages", bare, SECONDS)
            yield Figure(f"added to `splitbed run {preset}` by its pages", added, "{:.2f} s")


def dashboard(smoke):
    """The virtual clock, which leaves the least time to spare. Runs go in the order A B B A."""
    rounds = 20 if smoke else 600
    flags = ["--no-first-run", *(f"--disable-{what}" for what in QUIET)]
    with sync_playwright() as playwright, scratch() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        seconds = {False: 0.0, True: 0.0}
        for turn, watched in enumerate((False, True, True, False)):
            out = folder / str(turn)
            command = [*SPLITBED, "run", f"--set=rounds={rounds}", "--out", out]
            with browser.new_page(viewport={"width": 1280, "height": 1400}) as page:
                seconds[watched] += _training_s(command, page if watched else None)
                if watched:
                    page.wait_for_selector(".pill.finished")
            assert json.loads((out / "summary.json").read_text())["rounds"] == rounds
    slowed = seconds[True] / seconds[False] - 1
    yield Figure(f"{rounds} rounds of the quickstart, watched against not", slowed, CHANGE, 0.02)


def _training_s(command, page):
    """From the end of the first round to the end of the last."""
    with started(command) as process:
        url = process.stdout.readline().split()[-1]
        if page:
            page.goto(url)
        ends = [time.monotonic() for _ in round_ends(process)]
    return ends[-1] - ends[0]


def _seconds(command):
    began = time.monotonic()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=900)
    return time.monotonic() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--repeats", type=int, default=3, help="by default, 3")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    chosen = parser.parse_args()
    print(HEADER, flush=True)
    for benchmark in report, dashboard:
        figures = [each for _ in range(chosen.repeats) for each in benchmark(chosen.smoke)]
        print(*rows(benchmark.__name__, figures, judge=not chosen.smoke), sep="\n", flush=True)
