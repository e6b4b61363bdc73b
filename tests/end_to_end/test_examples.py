import importlib.util
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from harness import ROOT, Run, cli
from splitbed.cli import app

EXAMPLES = ROOT / "examples"
_SMALLER = {
    "distilgpt2": {
        "use_cache=False)": "use_cache=False, n_layer=2); model.resize_token_embeddings(1000)",
        ".input_ids)": ".input_ids) % 1000",
    }
}
"""Two of its six layers and a fiftieth of its vocabulary, with their pretrained weights."""
_OPERATORS = """import torch
for name in "nms", "qnms":
    if not hasattr(torch.ops.torchvision, name):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
"""


@pytest.fixture(scope="module")
def preamble():
    """timm and transformers import torchvision, whose CUDA build fails beside a CPU-only torch.

    It only lacks two operators that neither example calls, so the tests declare them.
    """
    attempt = subprocess.run([sys.executable, "-c", "import torchvision"], capture_output=True)
    return _OPERATORS if b"torchvision::nms" in attempt.stderr else ""


@pytest.fixture
def copy_of(preamble, tmp_path, monkeypatch):
    def copy(example, package):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
        shutil.copytree(EXAMPLES / example, tmp_path, dirs_exist_ok=True)
        (code,) = tmp_path.glob("*.py")
        text = code.read_text()
        for whole, part in _SMALLER.get(example, {}).items():
            assert whole in text
            text = text.replace(whole, part)
        code.write_text(preamble + text)
        monkeypatch.chdir(tmp_path)
        return code

    return copy


@pytest.mark.parametrize("name", ["own_model", "own_planner"])
def test_an_example_runs_as_it_stands(name, tmp_path):
    done = cli("run", EXAMPLES / name / "scenario.yaml", "--out", "run", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    run = Run(tmp_path / "run")
    assert set(run.summary["device_rounds"]) == {"ok"}
    assert run.scenario.clock == "simulated" or run.summary["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("example", "package"), [("timm_resnet", "timm"), ("distilgpt2", "transformers")]
)
def test_a_pretrained_model_trains_split_as_it_does_whole(copy_of, example, package):
    copy_of(example, package)
    smaller = "--set=devices.count=1", "--set=train.batch_size=2"
    done = CliRunner().invoke(app, ["verify", "scenario.yaml", "--rounds=2", *smaller])
    assert done.exit_code == 0, done.stderr
    assert "equal within 1e-05" in done.stdout


def test_distilgpt2_with_a_mask_that_shows_the_future_is_refused(copy_of):
    code = copy_of("distilgpt2", "transformers")
    code.write_text(code.read_text().replace("-torch.inf", "0.0"))
    done = CliRunner().invoke(app, ["profile", "scenario.yaml"])
    assert done.exit_code == 1
    assert "its blocks do not compute what it does" in done.stderr
