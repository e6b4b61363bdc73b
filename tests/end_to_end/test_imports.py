"""What each process loads, which decides how soon it starts and how much memory it shares."""

import re
import subprocess
import sys
from collections import Counter

import pytest

from harness import NETS, ROOT, cli, write


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("splitbed", {"numpy", "pydantic"}),
        ("splitbed.cli", {"torch", "numpy", "grpc", "pydantic", "rich"}),
        ("splitbed.launch.interactive", {"torch", "matplotlib", "pandas", "docker", "uvicorn"}),
        ("splitbed.api", {"torch", "matplotlib", "grpc", "controller"}),
        ("splitbed.sweeps.sweep", {"torch", "matplotlib", "controller"}),
        ("controller.service", {"torch", "pooch"}),
        ("device_agent.service", {"torch"}),
        ("edge_server.service", {"torch"}),
    ],
)
def test_a_module_leaves_heavy_libraries_for_later(module, unwanted):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert unwanted.isdisjoint(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_workers_share_their_parents_imports(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    scenario = {"rounds": 2, "devices": {"count": 8}, "codec": "int8"}
    done = cli("run", write(tmp_path, scenario), "--no-report", cwd=tmp_path)
    imports = Counter(re.findall(r"^import time:.*\| +([\w.]+)$", done.stderr, re.M))
    assert imports["torch"] == 1
    shared = "splitcore", "device_agent", "edge_server", "torch._dynamo", "sympy", "numpy", "grpc"
    assert not [name for name, count in imports.items() if count >= 8 and name.startswith(shared)]


PROGRESS_AND_WORKERS = f"""
import multiprocessing, runpy

def double(x):
    return 2 * x

def build():
    global lock
    lock = multiprocessing.RLock()  # as a progress bar makes
    worker = multiprocessing.Process(target=double, args=[1])  # as a DataLoader starts
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    return runpy.run_path({str(NETS)!r})["small"]()
"""


def test_a_run_prints_no_warning_of_its_own(tmp_path):
    traced = ROOT / "examples" / "own_model" / "scenario.yaml"
    (tmp_path / "mine.py").write_text(PROGRESS_AND_WORKERS)
    for scenario in traced, write(tmp_path, {"model": "mine.py:build", "devices": {"count": 2}}):
        done = cli("run", scenario, "--set", "rounds=2", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
