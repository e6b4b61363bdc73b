"""Training through the services gives the weights that plain PyTorch gives."""

import itertools

import pytest

from harness import NETS, PLANNERS
from plain import assert_trained_as_plain_pytorch

SCHEMES = ["u-psl", "sd-hfsl"]
UNEVEN = {
    "model": f"{NETS}:small",
    "data": {"partition": "labels", "labels_per_device": 3},
    "devices": [{"count": 3}, {"count": 1, "batch_size": 5}],
}


@pytest.mark.parametrize("scheme", SCHEMES)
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
@pytest.mark.parametrize(("topology", "local_steps"), [("mesh", 1), ("none", 1), ("mesh", 3)])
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
    assert all(one != other for one, other in itertools.pairwise(cuts))
    assert {device["edge"] for device in first} == {"edge-0", "edge-1", None}
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_realtime_clock_trains_alike(live, scheme):
    realtime = {"clock": "realtime", "emulation": {"time_scale": 1}}
    run = live(scheme=scheme, rounds=8, planner=f"{PLANNERS}:Restless", **realtime, **UNEVEN)
    assert_trained_as_plain_pytorch(run)


def test_a_ring_of_edges_mixes_only_neighbours(local):
    edges = {"count": 4, "topology": "ring"}
    run = local(rounds=4, planner=f"{PLANNERS}:Restless", edges=edges, **UNEVEN)
    assert len(list(run.path.glob("model*.safetensors"))) == 4
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize("scheme", SCHEMES)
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
