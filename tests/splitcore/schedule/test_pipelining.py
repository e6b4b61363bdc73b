"""Micro-batches: the same gradients, in less time, on every clock."""

import json
import statistics

import pytest
import torch

from harness import NETS, PLANNERS, assert_trained_as_plain_pytorch
from splitcore.errors import SplitbedError

MODELLED = {"compute": "modelled"}


@pytest.mark.parametrize("scheme", ["sl", "psl", "u-psl", "sd-hfsl"])
def test_eight_in_three_gives_the_whole_batchs_gradients(live, scheme):
    train = {"batch_size": 8, "local_steps": 2, "loss": {"weight": list(range(1, 11))}}
    train["loss"]["name"] = "cross-entropy"
    whole, pieces = (
        live(scheme=scheme, rounds=3, planner=f"{PLANNERS}:Restless", train=train | more)
        for more in ({}, {"micro_batches": 3})
    )
    torch.testing.assert_close(pieces.model(), whole.model(), atol=1e-6, rtol=0)
    assert [r["loss"] for r in pieces.rounds] == pytest.approx([r["loss"] for r in whole.rounds])
    steps = [s for s in pieces.device_rounds[0]["steps"] if s["name"] == "head_forward"]
    assert [8 * s["flops"] / sum(s["flops"] for s in steps[:3]) for s in steps] == [3, 3, 2] * 2


@pytest.mark.parametrize("scheme", ["sfl", "u-psl", "sd-hfsl"])
def test_with_batchnorm_and_dropout_it_is_gradient_accumulation(live, scheme):
    train = {"micro_batches": 3, "local_steps": 2, "optimizer": "adam", "eval_every": 0}
    mine = {"model": f"{NETS}:awkward", "planner": f"{PLANNERS}:Restless"}
    assert_trained_as_plain_pytorch(live(scheme=scheme, rounds=4, train=train, **mine))


def test_batchnorm_on_a_micro_batch_of_one_is_refused(simulate):
    with pytest.raises(SplitbedError, match="at least 2 for each micro-batch"):
        simulate(model=f"{NETS}:awkward", train={"batch_size": 5, "micro_batches": 3})


@pytest.mark.parametrize(
    ("duplex", "delay", "seconds"), [("half", 0, 16), ("full", 0, 9), ("full", 0.25, 9.5)]
)
def test_links_that_take_all_the_time_overlap_only_in_full_duplex(
    simulate, tmp_path, duplex, delay, seconds
):
    """Each of four micro-batches takes a second on each of four legs, and no time elsewhere."""
    block = {"forward_flops": 1e-3, "backward_flops": 0, "output_bytes": 1e6, "weight_bytes": 0}
    (tmp_path / "p.json").write_text(json.dumps({"blocks": [block] * 3}))
    links = {"uplink": "1 MB/s", "downlink": "1 MB/s", "delay": f"{delay} s"}
    (line,) = simulate(
        model="p.json",
        rounds=1,
        scheme="u-psl",
        planner="fixed",
        train={"batch_size": 4, "micro_batches": 4},
        devices={"count": 1, **links},
        edges={"count": 1},
        world={"duplex": duplex},
    ).rounds
    assert [line["latency_s"], line["predicted_s"]] == pytest.approx([seconds] * 2)
    assert sum(line["spent"].values()) == pytest.approx(seconds)
    assert line["devices"][0]["up_s"] == pytest.approx(8 + delay)


@pytest.mark.parametrize("scheme", ["sl", "u-psl", "sd-hfsl"])
def test_virtual_equals_simulated_with_codecs_delays_and_changes_of_edge(live, simulate, scheme):
    scenario = {
        "scheme": scheme,
        "rounds": 4,
        "planner": f"{PLANNERS}:Restless",
        "train": {"micro_batches": 3, "local_steps": 2, "eval_every": 0},
        "devices": {"count": 4, "delay": "3 ms"},
        "edges": {"switch": "40 ms"},
        "codec": "int8",
        "emulation": MODELLED,
    }
    real, arithmetic = (
        [r["latency_s"] for r in run(**scenario).rounds] for run in (live, simulate)
    )
    assert real == pytest.approx(arithmetic, rel=0.002)


@pytest.mark.parametrize("duplex", ["half", "full"])
def test_steps_overlap_by_the_wall_as_on_the_timeline(live, simulate, duplex):
    links = {"uplink": "5 Mbit/s", "downlink": "5 Mbit/s", "delay": "20 ms"}
    scenario = {
        "rounds": 3,
        "scheme": "u-psl",
        "planner": {"name": "fixed", "cuts": [1, 2]},
        "devices": {"count": 4, "speed": "0.08 GFLOP/s", **links},
        "edges": {"speed": "0.5 GFLOP/s"},
        "world": {"duplex": duplex},
        "emulation": MODELLED | {"time_scale": 3},  # the host's own delays then count a third
    }
    pieces = {"train": {"micro_batches": 4, "eval_every": 0}}
    real_s = statistics.median(
        line["latency_s"] for line in live(clock="realtime", **scenario, **pieces).rounds
    )
    laid_s, whole_s = (simulate(**scenario, **s).rounds[0]["latency_s"] for s in (pieces, {}))
    assert real_s == pytest.approx(laid_s, rel=0.1)
    assert laid_s < 0.75 * whole_s


@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_a_late_device_keeps_the_steps_that_it_finished(live, clock):
    devices = [
        {"count": 3, "uplink": "80 Mbit/s", "speed": "3 GFLOP/s"},
        {"count": 1, "uplink": "1 Mbit/s"},
    ]
    run = live(
        clock=clock,
        rounds=2,
        planner="fixed",
        deadline="0.5 s",
        devices=devices,
        train={"micro_batches": 4},
        emulation={"time_scale": 1},
    )
    late = run.device_rounds[3]
    assert late["status"] == "late"
    assert sum(step["name"] == "head_forward" for step in late["steps"]) == 4
    assert next(s["name"] for s in late["steps"] if "cut_short" in s) == "send_activations"
    assert_trained_as_plain_pytorch(run)
