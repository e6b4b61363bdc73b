import pytest
from safetensors.torch import save_file

from harness import NETS, cli
from splitbed.verify.compare import compare

OWN = NETS.with_name("as_written.py")


def test_verify_passes_quickstart(tmp_path):
    done = cli("verify", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "equal within 1e-05" in done.stdout
    assert not list(tmp_path.iterdir())


def test_verify_fails_a_model_that_differs_between_processes(standing, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    settings = "--set", f"model={OWN}:by_process", "--set", f"data={OWN}:points"
    settings += "--set", "devices.count=4"
    done = cli("verify", *settings, "--attach", standing.address, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "error: the models differ by more than 1e-05\n")


@pytest.mark.parametrize(
    ("name", "kind"), [("2.0.bias", "weights"), ("2.1.running_var", "buffers")]
)
def test_a_difference_is_found_and_its_tensor_is_named(live, name, kind):
    run = live(scheme="u-psl", rounds=2, model=f"{NETS}:awkward")
    weights = {key: tensor.clone() for key, tensor in run.model("device-2").items()}
    weights[name][3] += 1e-3
    save_file(weights, run.path / "model.device-2.safetensors")
    assert getattr(compare(run.path), kind) == (pytest.approx(1e-3, rel=0.01), f"device-2's {name}")
