"""A computation's time on each clock: by FLOPs, by a profile's times, and by a hardware file."""

import json
import statistics

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from harness import cli
from splitbed.calibrate import fit
from splitbed.scenarios.load import read_scenario
from splitcore.config.hardware import OPERATOR_KINDS, PRESETS, preset
from splitcore.errors import SplitbedError
from splitcore.learning.models import MODELS, Task
from splitcore.learning.split_model import SplitModel
from splitcore.profiling.operator_counts import OperatorCounter
from splitcore.profiling.profiler import Profiler
from splitcore.schedule.profile import Profile

SIZES = {"output_bytes": 100, "weight_bytes": 1000}
TIMED = {
    "blocks": [
        {"forward_flops": 1e6, "backward_flops": 2e6, "forward_s": s, "backward_s": 2 * s} | SIZES
        for s in (0.001, 0.01, 0.002)
    ],
    "timing": {
        "host_flops_per_s": 10e9,
        "batch_size": 10,
        "seconds": {
            "forward": {"2": [0.006, 0.02, 0.004]},
            "backward": {"2": [0.012, 0.04, 0.008]},
            "update sgd": {"0": [0.001, 0.002, 0.003]},
        },
    },
}


@pytest.fixture
def first_device(simulate, tmp_path):
    def run(profile, batch_size=10, **changes):
        (tmp_path / "profile.json").write_text(json.dumps(profile))
        scenario = {
            "model": "profile.json",
            "scheme": "u-sfl",
            "rounds": 1,
            "train": {"batch_size": batch_size},
            "devices": {"count": 1, "speed": "1 GFLOP/s"},
            "edges": {"count": 1, "speed": "20 GFLOP/s"},
            "planner": "fixed",
            "estimator": "oracle",
        }
        return simulate(**scenario | changes).rounds[0]["devices"][0]

    return run


def test_a_simulation_slows_the_profiles_times_by_the_ratio_of_the_speeds(first_device):
    device = first_device(TIMED)
    assert device["compute_s"] == pytest.approx(10 * (10 * 0.009 + 0.004))
    assert device["edge_s"] == pytest.approx((10 * 0.03 + 0.002) / 2)
    assert device["predicted_s"] == pytest.approx(device["latency_s"])
    assert sum(step.get("flops", 0) for step in device["steps"]) == 10 * 9e6


@pytest.mark.parametrize(("batch_size", "seconds"), [(2, 0.03), (6, 0.06), (20, 0.18)])
def test_other_batch_sizes_are_interpolated(first_device, batch_size, seconds):
    assert first_device(TIMED, batch_size)["compute_s"] == pytest.approx(10 * (seconds + 0.004))


def test_modelled_compute_and_a_profile_without_times_take_flops_over_speed(first_device):
    modelled = first_device(TIMED, emulation={"compute": "modelled"})
    untimed = first_device({"blocks": TIMED["blocks"]})
    assert modelled["compute_s"] == untimed["compute_s"] == pytest.approx(0.06)


@pytest.mark.parametrize("name", ["sd-hfsl-paper", "sd-hfsl-second", "u-psl-paper"])
def test_the_paper_presets_use_the_papers_formula(name):
    assert read_scenario(name).emulation.compute == "modelled"


def test_a_saved_profile_repeats_its_simulation(simulate):
    same = {"rounds": 3, "codec": "int8", "train": {"micro_batches": 2}, "estimator": "oracle"}
    first = simulate(**same)
    again = simulate(model=str(first.path / "profile.json"), **same)
    assert [d["latency_s"] for d in again.device_rounds] == pytest.approx(
        [d["latency_s"] for d in first.device_rounds]
    )
    modelled = simulate(**same, emulation={"compute": "modelled"})
    assert modelled.summary["time_s"] != pytest.approx(first.summary["time_s"], rel=1e-3)


BUSY = """
import time
from torch import nn

class Busy(nn.Linear):
    def __init__(self, *sizes, seconds):
        super().__init__(*sizes)
        self.seconds = seconds

    def forward(self, x):
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        return super().forward(x.flatten(1))

def build(own=0.01, body=0.001):
    head, tail = Busy(784, 8, seconds=own), Busy(8, 10, seconds=own)
    return nn.Sequential(head, Busy(8, 8, seconds=body), tail)
"""


def test_a_devices_time_follows_its_own_work_and_not_the_edges(live, tmp_path):
    """The host's speed is taken out, so that its drift cannot fail the test."""
    (tmp_path / "busy.py").write_text(BUSY)

    def seconds(**options):
        run = live(model={"name": "busy.py:build", **options}, scheme="u-sfl", rounds=3)
        return statistics.median(
            sum(
                step["duration_s"] * device["flops_per_s"] / step["host_flops_per_s"]
                for step in device["steps"]
                if step["resource"] == "device"
            )
            for device in run.device_rounds
        )

    usual = seconds()
    assert seconds(body=0.05) == pytest.approx(usual, rel=0.1)
    assert seconds(own=0.02) == pytest.approx(2 * usual, rel=0.2)


@pytest.mark.parametrize("name", ["lenet", "resnet18", "transformer"])
def test_counts_from_tiny_batches_are_those_of_a_real_one(name):
    model, x = MODELS[name](Task((3, 32, 32), 10)), torch.rand(7, 3, 32, 32)
    y, loss = torch.arange(7), nn.functional.cross_entropy
    blocks = Profiler(SplitModel(model, dict(model.named_children()), loss), x, y).counted().blocks
    with (counter := OperatorCounter(lambda: None)):
        loss(model(x), y).backward()
    counted = sum(
        fit.as_array({kind: count.at(7) for kind, count in each.items()})
        for block in blocks
        for each in (block.forward_operators, block.backward_operators)
    )
    assert counted == pytest.approx(fit.as_array(counter.counts[None]), rel=1e-3)

    math_only = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with math_only, FlopCounterMode(display=False) as torchs:
        model(x).sum().backward()
    assert 7 * sum(b.forward_flops + b.backward_flops for b in blocks) == torchs.get_total_flops()


def board(**changes):
    """It takes 1 ns for a FLOP forward and 3 ns backward, and nothing for anything else."""
    costs = {
        way: dict.fromkeys(OPERATOR_KINDS, (0, per_flop, 0))
        for way, per_flop in (("forward", 1e-9), ("backward", 3e-9))
    }
    checked = {"median_error": 0.1, "worst_error": 0.2, "batch_size": [8, 64]}
    checked["forward_flops"] = [1e5, 1e7]
    stated = {"name": "board", "source": "arithmetic", "speed": "7 GFLOP/s", "validation": checked}
    return stated | costs | changes


@pytest.mark.parametrize("clock", ["simulated", "virtual", "realtime"])
def test_hardware_gives_each_step_its_predicted_time_on_every_clock(live, tmp_path, clock):
    (tmp_path / "board.json").write_text(json.dumps(board()))
    run = live(
        clock=clock,
        rounds=1,
        scheme="u-sfl",
        planner={"name": "fixed", "cuts": [2, 4]},
        devices={"count": 4, "hardware": "board.json"},
        edges={"hardware": "board.json", "shared": False},
        world={"contexts": {"device_load": 0.5}},
        emulation={"time_scale": 1},
    )
    blocks = Profile.model_validate_json((run.path / "profile.json").read_bytes()).blocks
    seconds = [32e-9 * (block.forward_flops + 3 * block.backward_flops) for block in blocks]
    for device in run.device_rounds:
        assert device["compute_s"] == pytest.approx(2 * (sum(seconds[:2]) + seconds[4]))
        assert device["edge_s"] == pytest.approx(sum(seconds[2:4]))
        assert (device["hardware"], device["times"]) == ("board", "predicted")
    assert run.rounds[0]["edges"][0]["times"] == "predicted"
    assert run.summary["hardware"][0]["outside_range"] == []
    (tmp_path / "board.json").unlink()
    assert run.scenario.edges.hardware.speed == 7e9


def test_a_model_far_from_those_checked_is_flagged(tmp_path):
    pi = "devices={count: 2, hardware: pi4}"
    done = cli(
        "run", "--set", pi, "--set=clock=simulated", "--set=rounds=2", "--out=o", cwd=tmp_path
    )
    (notes,) = json.loads((tmp_path / "o" / "summary.json").read_text())["hardware"]
    assert notes["outside_range"][0].startswith("0.8 MFLOP a sample")
    for said in done.stdout, (tmp_path / "o" / "report.html").read_text():
        assert "predicted, not measured" in said
        assert "far outside the range" in said


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_states_its_source_its_error_and_its_power(name):
    hardware = preset(name)
    assert "github.com" in hardware.source
    assert 0 < hardware.validation.median_error < 0.1
    assert hardware.power.compute > hardware.power.send > hardware.power.idle > 0


def test_pi4_predicts_resnet18_as_published(simulate, tmp_path):
    """10.9 s for 16 images of 224x224, in github.com/jafermarq/federated-embedded-vision."""
    x, y = np.zeros((16, 3, 224, 224), np.uint8), np.arange(16) % 2
    np.savez(tmp_path / "x.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    run = simulate(
        scheme="fl",
        model="resnet18",
        rounds=1,
        data={"name": "npz", "path": "x.npz"},
        devices={"count": 1, "hardware": "pi4"},
    )
    assert run.device_rounds[0]["compute_s"] == pytest.approx(10.9, rel=0.15)
    assert "timing" not in json.loads((run.path / "profile.json").read_text())


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({"hardware": "pi3"}, "unknown hardware 'pi3'"),
        ({"hardware": "pi4", "speed": "1 GFLOP/s"}, "give a speed or hardware"),
        ({"speed": "none"}, "give a speed or hardware"),
        ({"hardware": "missing.json"}, "cannot read .*missing.json"),
        ({"hardware": board(forward={})}, "not as `splitbed calibrate` writes it: forward"),
        ({"battery": "1 kJ"}, "a battery needs power"),
        ({"memory": "512"}, "is not a size"),
        ({"power": {"compute": "6"}}, "is not a power"),
    ],
)
def test_a_wrong_description_is_refused(simulate, devices, message):
    with pytest.raises(SplitbedError, match=message):
        simulate(devices=devices)


def test_hardware_needs_a_profile_with_operators(first_device):
    with pytest.raises(SplitbedError, match="pi5 needs each block's operators"):
        first_device(TIMED, devices={"hardware": "pi5"})


def test_the_fit_finds_costs_that_explain_unseen_measurements():
    draws, start = np.random.default_rng(0), fit.uniform_costs(1e-5, 1e-11, 1e-10)
    true = 5 * start * draws.lognormal(0, 0.5, fit.SHAPE)
    counts = draws.lognormal(0, 2, (400, *fit.SHAPE)) * (1, 1e6, 1e5)
    seconds = (counts * true).sum(axis=(1, 2, 3))
    found = fit.fit_costs(counts[:300], seconds[:300], fit.Prior(start, 3, 1, 0.5))
    errors = (counts[300:] * found).sum(axis=(1, 2, 3)) / seconds[300:] - 1
    assert np.median(abs(errors)) < 0.02


def test_calibrate_writes_a_file_that_a_scenario_can_use(simulate, tmp_path):
    done = cli("calibrate", "--out", "mine.json", "--threads", "1", cwd=tmp_path, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    assert "at the median" in done.stdout
    run = simulate(rounds=1, devices={"count": 2, "hardware": "mine.json"})
    assert run.summary["hardware"][0]["name"] == "mine"
    assert 0 < run.summary["hardware"][0]["median_error"] < 1
    again = cli("calibrate", "--out", "mine.json", cwd=tmp_path)
    assert (again.returncode, "already exists" in again.stderr) == (1, True)
