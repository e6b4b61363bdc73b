"""Peak memory against real training, and the limits that bind planners."""

import json
import re
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.planners import PLANNERS
from controller.run.in_process import simulate as simulate_here
from controller.run.workload import without_data
from harness import ROOT
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.schedule.profile import Profile

MB = 10**6
BLOCKS = [
    {
        "forward_flops": 1e7,
        "backward_flops": 2e7,
        "output_bytes": 0,
        "weight_bytes": weights * MB,
        "saved_bytes": [0, saved * MB],
        "temporary_bytes": [[weights * MB, 0]],
    }
    for weights, saved in [(1, 2), (4, 1), (8, 0.5), (2, 0)]
]


def run_rounds(rounds=1, blocks=BLOCKS, **changes):
    given = {"clock": "simulated", "rounds": rounds, "train": {"batch_size": 10}, "scheme": "u-sfl"}
    scenario = Scenario.model_validate(given | {"estimator": "oracle"} | changes)
    return simulate_here(scenario, without_data(scenario, Profile(blocks=blocks)), lambda p: p)


def test_predicted_memory_is_the_peak_of_live_tensors_in_plain_pytorch(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    figures = list(runpy.run_path(ROOT / "benchmarks" / "stage_memory.py")["stages"](smoke=False))
    assert len(figures) == 12
    assert {each.what: each.value for each in figures if abs(each.value) > 0.15} == {}


@pytest.mark.parametrize(
    ("scheme", "train", "device_mb", "edge_mb"),
    [
        # The head's 20 saved, with weights and gradients of 3. Each body: 12, then 15 saved and 8.
        ("u-sfl", {}, 26, 2 * 35),
        ("u-sfl", {"momentum": 0.9}, 29, 2 * 47),
        ("u-psl", {}, 26, 12 + 2 * 23),
    ],
)
def test_memory_by_hand(simulate, tmp_path, scheme, train, device_mb, edge_mb):
    (tmp_path / "p.json").write_text(json.dumps({"blocks": BLOCKS}))
    same = {"model": "p.json", "rounds": 1, "planner": "fixed", "edges": {"count": 1}}
    run = simulate(scheme=scheme, train={"batch_size": 10} | train, devices={"count": 2}, **same)
    assert run.device_rounds[0]["memory_bytes"] == run.summary["memory_bytes"] == device_mb * MB
    assert run.rounds[0]["edges"][0]["memory_bytes"] == edge_mb * MB


def test_a_frozen_body_is_held_once():
    frozen = [b | {"trainable_bytes": 0, "temporary_bytes": [[0, 0]]} for b in BLOCKS[1:3]]
    blocks = [BLOCKS[0], *frozen, BLOCKS[3]]
    (result,) = run_rounds(blocks=blocks, planner="fixed", devices={"count": 3}, edges={"count": 1})
    assert result.builder.edge_memory_bytes(result.plan) == (12 + 3 * 15) * MB


@pytest.mark.parametrize("planner", PLANNERS)
@given(
    scheme=st.sampled_from(["sd-hfsl", "u-psl", "sl", "sfl"]),
    device_mb=st.integers(27, 70),
    edge_mb=st.integers(45, 150),
    seed=st.integers(0, 99),
    micro_batches=st.integers(1, 2),
)
def test_every_built_in_planner_keeps_to_the_limits(
    planner, scheme, device_mb, edge_mb, seed, micro_batches
):
    devices = [{"count": 3, "memory": f"{device_mb} MB"}, {"count": 2, "speed": "0.1 GFLOP/s"}]
    for result in run_rounds(
        rounds=2,
        seed=seed,
        scheme="sd-hfsl" if planner == "local" else scheme,
        train={"batch_size": 10, "micro_batches": micro_batches},
        planner=planner,
        devices=devices,
        edges={"memory": f"{edge_mb} MB"},
    ):
        builder, plan = result.builder, result.plan
        assert len(plan) >= 2
        assert np.isfinite(result.latency_s)
        for device in plan.keys() & {0, 1, 2}:
            assert (
                builder.memory(plan[device].cuts, builder.kinds[device]).device_bytes
                <= device_mb * MB
            )
        for edge in 0, 1:
            cluster = {d: each for d, each in plan.items() if each.edge == edge}
            assert builder.edge_memory_bytes(cluster) <= edge_mb * MB


@pytest.mark.parametrize("planner", ["joint", "matching", "lscra"])
def test_a_fast_device_keeps_as_much_as_its_memory_holds(planner):
    def cuts(**limit):
        devices = {"count": 1, "speed": "1000 GFLOP/s"} | limit
        return (
            run_rounds(
                planner=planner,
                devices=devices,
                edges={"speed": "1 GFLOP/s"},
                emulation={"charge_weights": False},
            )[0]
            .plan[0]
            .cuts
        )

    assert cuts() != (1, 3) == cuts(memory="30 MB")


def test_devices_that_an_edge_has_no_room_for_sit_out_in_turn():
    result = run_rounds(
        rounds=3,
        planner="fixed",
        devices={"count": 3, "memory": "26 MB"},
        edges={"count": 1, "memory": "40 MB"},
    )
    assert [list(each.plan) for each in result] == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (
            {"devices": {"memory": "30 MB"}},
            "device-0 needs 43 MB of memory at cuts .*, but has 30 MB",
        ),
        (
            {"edges": {"count": 1, "memory": "30 MB"}},
            "edge-0 needs 42 MB of memory .*, but has 30 MB",
        ),
    ],
)
def test_a_users_plan_that_breaks_a_limit_names_the_node_and_both_figures(
    simulate, tmp_path, limits, message
):
    (tmp_path / "p.json").write_text(json.dumps({"blocks": BLOCKS}))
    (tmp_path / "p.py").write_text(
        "from splitcore.planning import Assignment\nclass P:\n    def plan(self, s):\n"
        "        assert s.costs.memory_bytes[0, s.cuts.index((1, 3))] == 26e6\n"
        "        return dict.fromkeys((0, 1), Assignment(0, (2, 3)))\n"
    )
    with pytest.raises(SplitbedError, match=message):
        simulate(
            model="p.json", planner="p.py:P", scheme="u-sfl", train={"batch_size": 10}, **limits
        )


@pytest.mark.parametrize("section", ["devices", "edges"])
def test_if_no_cuts_fit_the_run_is_refused_with_the_least_that_would_do(section):
    with pytest.raises(SplitbedError, match=f"{section}.memory: no cuts fit") as refusal:
        run_rounds(**{section: {"memory": "1 MB"}})
    least_mb = float(re.search(r"needs ([\d.]+) MB", str(refusal.value))[1])
    assert run_rounds(**{section: {"memory": f"{least_mb} MB"}})[0].plan
    with pytest.raises(SplitbedError, match="no cuts fit"):
        run_rounds(**{section: {"memory": f"{least_mb - 0.1} MB"}})
