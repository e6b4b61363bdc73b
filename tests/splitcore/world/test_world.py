import math

import numpy as np
import pytest

from splitbed.scenarios.load import read_scenario
from splitcore.config.scenario import Scenario
from splitcore.world.world import World


def world(**scenario):
    return World(Scenario.model_validate(scenario), {})


def shannon(hertz, signal_dbm, *others_mw):
    noise_mw = 10**-17.4 * hertz + sum(others_mw)
    return hertz * math.log2(1 + 10 ** (signal_dbm / 10) / noise_mw)


PLACED = {
    "devices": {"count": 3, "positions": [[100, 0], [0, 2], [1000, 100]]},
    "edges": {"count": 2, "positions": [[0, 0], [1000, 0]]},
}


def test_a_rate_is_shannons_by_path_loss_power_and_a_part_of_the_spectrum():
    contexts = [{}, {"extra_loss": "3 dB"}]
    made = world(**PLACED, world={"radio": {"bandwidth": "3 MHz"}, "contexts": contexts})
    now = made.conditions(1)
    assert now.uplink_bps[0, 0] == pytest.approx(shannon(1e6, 23 - 90.5))
    assert now.downlink_bps[0, 0] == pytest.approx(shannon(1e6, 30 - 90.5))
    assert now.uplink_bps[1, 0] == pytest.approx(shannon(1e6, 23 - 52.9)), "10 m at the least"
    assert made.conditions(26).uplink_bps[0, 0] == pytest.approx(shannon(1e6, 23 - 93.5))


def test_interference_comes_from_the_cluster_and_from_beyond_it():
    radio = {"bandwidth": "3 MHz", "intra_interference": 0.01, "inter_interference": 0.5}
    now = world(**PLACED, world={"radio": radio}).conditions(1)

    def received_mw(dbm, metres):
        return 10 ** ((dbm - 128.1 - 37.6 * math.log10(metres / 1000)) / 10)

    up = 0.01 * received_mw(23, 10), 0.5 * received_mw(23, math.hypot(1000, 100))
    down = 0.01 * received_mw(30, 100), 0.5 * received_mw(30, 900)
    assert now.uplink_bps[0, 0] == pytest.approx(shannon(1e6, 23 - 90.5, *up))
    assert now.downlink_bps[0, 0] == pytest.approx(shannon(1e6, 30 - 90.5, *down))


def gains_db(radio, round_number):
    """Of 4,000 links of 100 m, against their path loss alone."""
    devices = {"count": 4000, "positions": [[100, 0]] * 4000}
    radio = {"bandwidth": "4 GHz"} | radio
    made = world(devices=devices, edges={"count": 1, "positions": [[0, 0]]}, world={"radio": radio})
    return 10 * np.log10(2 ** (made.conditions(round_number).uplink_bps / 1e6) - 1) - (
        23 - 90.5 + 114
    )


def test_shadowing_stays_and_fading_changes_every_round():
    shadowed = [gains_db({"shadowing": "8 dB"}, number) for number in (1, 2)]
    assert np.array_equal(*shadowed)
    assert (shadowed[0].mean(), shadowed[0].std()) == pytest.approx((0, 8), abs=0.4)
    one, other = (
        10 ** (gains_db({"fading": "rayleigh"}, number).ravel() / 10) for number in (1, 2)
    )
    assert (one.mean(), np.median(one)) == pytest.approx((1, math.log(2)), abs=0.05)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.05


def test_a_stated_rate_is_a_ceiling_on_the_radio():
    devices = PLACED["devices"] | {"uplink": "2 Mbit/s", "downlink": {"times_uplink": 3}}
    now = world(
        **PLACED | {"devices": devices}, world={"radio": {"bandwidth": "1 MHz"}}
    ).conditions(1)
    assert now.uplink_bps[0, 0] == 2e6 > now.uplink_bps[0, 1]
    assert np.allclose(now.downlink_bps, 3 * now.uplink_bps)


def test_devices_move_by_their_stride_and_stay_in_the_area():
    channel = world(world={"radio": {"area": "100 m", "mobility": "7 m"}})._channel
    path = np.array([channel.device_positions(number) for number in range(1, 200)])
    strides = np.linalg.norm(np.diff(path, axis=0), axis=2)
    assert 0 <= path.min() < path.max() <= 100
    assert np.median(strides) == pytest.approx(7) == strides.max()
    assert not np.allclose(channel.rates(1, 0)[0], channel.rates(2, 0)[0])


def test_contexts_follow_a_markov_chain_in_whatever_order_they_are_asked_for():
    settings = {"contexts": [{}, {}], "context_rounds": 1, "transitions": [[0.9, 0.1], [0.4, 0.6]]}
    step_list = np.array(list(map(world(world=settings).context_index, range(1, 4001))))
    leaving = [np.mean(step_list[1:][step_list[:-1] == state] != state) for state in (0, 1)]
    assert leaving == pytest.approx([0.1, 0.4], abs=0.04)
    backwards = world(world=settings)
    assert [backwards.context_index(n) for n in range(50, 0, -1)] == step_list[:50][::-1].tolist()


def test_slowdowns_last_their_stated_rounds_and_are_not_announced():
    made = world(
        devices={"count": 200, "speed": "3 GFLOP/s"},
        world={"slowdowns": {"chance": 0.2, "rounds": 10}},
    )
    speeds = np.array([made.conditions(number).flops_per_s.devices for number in range(1, 201)])
    assert set(speeds.ravel()) == {1e9, 3e9}
    assert np.mean(speeds == 1e9) == pytest.approx(0.2, abs=0.03)
    for own in speeds.T:
        assert not (np.diff(np.flatnonzero(np.diff(own))) % 10).any()
    assert not any(made.context(number).devices.any() for number in range(1, 201))


def test_the_presets_speeds_follow_their_formula():
    made = World(read_scenario("sd-hfsl-paper", ["devices.count=4000"]), {})
    loads = {1: 1, 251: 0.75, 501: 0.5, 751: 0.25}
    u = [
        (made.expected_flops_per_s(n).devices / 1e9 - 1.25) / 2.917 / load
        for n, load in loads.items()
    ]
    for each in u:
        assert (each.mean(), each.var()) == pytest.approx((1 / 2, 1 / 24), rel=0.06)
    assert np.corrcoef(u[0], u[3])[0, 1] == pytest.approx(0.5, abs=0.05)
    assert len({tuple((made.context(number).devices[0] * 10).astype(int)) for number in loads}) == 4


@pytest.mark.parametrize(
    ("edges", "pairs"),
    [
        ({"topology": "mesh"}, "01 02 03 12 13 23"),
        ({"topology": "ring"}, "01 12 23 03"),
        ({"topology": "none"}, ""),
        ({"topology": [[0, 2], [3, 2]]}, "02 23"),
        ({"topology": "range", "range": "15 m"}, "01 12"),
    ],
)
def test_each_topology_links_its_pairs_both_ways(edges, pairs):
    row = {"count": 4, "positions": [[0, 0], [10, 0], [20, 0], [90, 0]]}
    links = {f"{a}{b}" for a, b in world(edges=row | edges).topology.links(1)}
    assert links == {way for pair in pairs.split() for way in (pair, pair[::-1])}


def test_a_link_holds_as_often_as_its_reliability_says():
    topology = world(
        edges={"count": 3, "topology": [[0, 1, 0.3], [1, 2]], "reliability": 0.9}
    ).topology
    held = [[link in topology.links(n) for link in ((1, 0), (1, 2))] for n in range(1, 1001)]
    assert np.mean(held, axis=0) == pytest.approx([0.3, 0.9], abs=0.04)
