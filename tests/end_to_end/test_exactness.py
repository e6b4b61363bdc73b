"""Training through the services gives the weights that plain PyTorch gives."""

import itertools

import pytest
import torch

from harness import NETS, PLANNERS, assert_trained_as_plain_pytorch
from splitcore.errors import SplitbedError
from splitcore.schedule.schemes import SCHEMES

U_SHAPED = ["u-psl", "sd-hfsl"]
UNEVEN = {
    "model": f"{NETS}:small",
    "data": {"partition": "labels", "labels_per_device": 3},
    "devices": [{"count": 3}, {"count": 1, "batch_size": 5}],
}


@pytest.mark.parametrize("scheme", U_SHAPED)
@pytest.mark.parametrize("cuts", list(itertools.combinations(range(1, 5), 2)), ids=str)
def test_every_cut_pair_of_lenet(live, scheme, cuts):
    run = live(scheme=scheme, rounds=2, planner={"name": "fixed", "cuts": list(cuts)})
    assert {tuple(device["cuts"]) for device in run.device_rounds} == {cuts}
    assert_trained_as_plain_pytorch(run)


def test_no_split_at_all(live):
    run = live(rounds=2, planner={"name": "fixed", "cuts": []}, **UNEVEN)
    assert all(device["edge_s"] == 0 for device in run.device_rounds)
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("topology", "local_steps"), [("none", 1), ("mesh", 3)])
def test_cuts_and_edges_that_move_every_round(live, scheme, topology, local_steps):
    run = live(
        scheme=scheme,
        rounds=9,
        planner=f"{PLANNERS}:Restless",
        edges={"topology": topology},
        train={"local_steps": local_steps},
        **UNEVEN,
    )
    first = [line["devices"][0] for line in run.rounds]
    cuts = [device["cuts"] for device in first if device["status"] == "ok"]
    assert scheme == "fl" or all(one != other for one, other in itertools.pairwise(cuts))
    assert {device["edge"] for device in first} == {"edge-0", "edge-1", None}
    assert_trained_as_plain_pytorch(run)


AWKWARD = {
    "awkward": "in-place ReLU, BatchNorm in every part, dropout, a block with no parameters",
    "frozen_head": "no gradient goes back to the head",
    "Masked": "traced, with an integer mask, a long skip and functional dropout",
    "checkpointed": "a block that runs forward again in its backward pass",
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model", AWKWARD)
def test_awkward_models_with_adam_and_moving_cuts(live, scheme, model):
    run = live(
        **UNEVEN | {"model": f"{NETS}:{model}"},
        scheme=scheme,
        rounds=7,
        planner=f"{PLANNERS}:Restless",
        train={"optimizer": "adam", "lr": 0.01, "local_steps": 2, "eval_every": 0},
    )
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", ["fl", "u-psl", "u-sfl", "sd-hfsl"])
def test_weights_tied_between_head_and_tail_stay_tied(live, scheme):
    run = live(
        **UNEVEN | {"model": f"{NETS}:Tied"},
        scheme=scheme,
        rounds=7,
        planner=f"{PLANNERS}:Restless",
        train={"optimizer": "adam", "lr": 0.01},
    )
    assert run.model()["encode.weight"].equal(run.model()["decode.weight"])
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", ["sl", "psl", "sfl"])
def test_one_cut_cannot_keep_tied_weights_together(live, scheme):
    with pytest.raises(SplitbedError, match=r"no legal cuts.*blocks \[1, 5\], which share weights"):
        live(scheme=scheme, model=f"{NETS}:Tied")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_are_the_same_bits_whoever_answers_first_on_either_clock(live, scheme):
    """The slowest device is the first in one run, and the last in the other."""
    rates = ["20 Mbit/s", "40 Mbit/s", "100 Mbit/s", "1 Gbit/s"]
    one, other = (
        live(
            scheme=scheme,
            clock=clock,
            rounds=5,
            model=f"{NETS}:awkward",
            planner=f"{PLANNERS}:Restless",
            train={"momentum": 0.9, "lr": 0.05},
            devices=[{"count": 1, "uplink": rate} for rate in order],
            emulation={"time_scale": 1, "charge_weights": clock == "virtual"},
        )
        for clock, order in (("virtual", rates[::-1]), ("realtime", rates))
    )
    for owner in None, "device-3":
        torch.testing.assert_close(one.model(owner), other.model(owner), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("scheme", "train"),
    [
        ("sd-hfsl", {"server_momentum": 0.9, "momentum": 0.5, "local_steps": 2}),
        ("u-psl", {"momentum": 0.9, "weight_decay": 0.01, "schedule": "cosine"}),
        ("sl", {"optimizer": "adamw", "betas": [0.8, 0.9], "schedule": {"warmup": 2}}),
        ("sfl", {"loss": {"name": f"{NETS}:focal", "gamma": 1.5}, "weight_decay": 0.1}),
    ],
)
def test_training_options(live, scheme, train):
    run = live(scheme=scheme, rounds=5, planner=f"{PLANNERS}:Restless", train=train, **UNEVEN)
    assert_trained_as_plain_pytorch(run)


def test_a_ring_of_edges_mixes_only_neighbours(local):
    edges = {"count": 4, "topology": "ring"}
    run = local(rounds=4, planner=f"{PLANNERS}:Restless", edges=edges, **UNEVEN)
    heard = {
        (e["id"], x["from"]) for line in run.rounds for e in line["edges"] for x in e["received"]
    }
    assert heard == {(f"edge-{e}", f"edge-{(e + step) % 4}") for e in range(4) for step in (1, 3)}
    assert len(list(run.path.glob("model*.safetensors"))) == 4
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", [*U_SHAPED, "sl"])
@pytest.mark.parametrize("clock", ["virtual", "realtime"])
def test_a_late_device_adds_nothing(live, scheme, clock):
    devices = [{"count": 3, "uplink": "50 Mbit/s"}, {"count": 1, "uplink": "0.2 Mbit/s"}]
    run = live(
        **UNEVEN | {"devices": devices},
        scheme=scheme,
        clock=clock,
        rounds=3,
        planner="fixed",
        deadline="0.5 s",
        emulation={"time_scale": 1},
    )
    for line in run.rounds:
        assert [device["status"] for device in line["devices"]] == ["ok", "ok", "ok", "late"]
        assert line["devices"][3]["latency_s"] == 0.5
    assert_trained_as_plain_pytorch(run)
