import os
import re
import subprocess
import sys

from harness import ROOT


def test_a_benchmark_that_cannot_run_costs_only_its_own_rows():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "all.py", "wire", "data", "--smoke", "--repeats=2"],
        env=os.environ | {"FLOWER_PYTHON": "false"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (1, "could not measure: wire\n")
    assert re.search(r"\| wire \| not measured: .*Flower is missing.*failed", done.stdout)
    assert re.search(r"\| data \| .* \| [\d.]+x \([\d.]+x to [\d.]+x\) \| 15.00x \|", done.stdout)
