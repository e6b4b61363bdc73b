import pytest

from harness import ROOT, Run, cli

EXAMPLES = sorted((ROOT / "examples").glob("*/scenario.yaml"))


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.parent.name)
def test_an_example_runs_as_it_stands(file, tmp_path):
    done = cli("run", file, "--out", "run", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    run = Run(tmp_path / "run")
    assert set(run.summary["device_rounds"]) == {"ok"}
    assert run.scenario.clock == "simulated" or run.summary["accuracy"] > 0.8
