import numpy as np
import pytest

from controller.estimators.adaptive import Adaptive
from controller.estimators.hypercube import Hypercube
from controller.estimators.oracle import Oracle
from controller.estimators.ucb import Ucb
from splitcore.arrays import ByRole
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.world.world import World


def context(*device_loads):
    return ByRole(np.array([[load, 0.0] for load in device_loads]), np.zeros((1, 2)))


def taught(*lessons):
    estimator = Hypercube(bins=2)
    for seen, speeds in lessons:
        estimator.estimate(1, seen)
        estimator.observe(seen, ByRole(speeds, {}))
    return estimator


def test_an_estimate_is_the_mean_of_the_node_in_that_hypercube():
    estimator = taught(
        (context(0.1, 0.1), {0: 10.0, 1: 50.0}),
        (context(0.4, 0.9), {0: 20.0, 1: 5.0}),
        (context(0.6, 1.0), {0: 2.0}),
    )
    speeds, counts = estimator.estimate(4, context(0.0, 0.5)).devices
    assert (speeds.tolist(), counts.tolist()) == ([15.0, 5.0], [2, 1])


def test_a_new_hypercube_starts_from_the_node_elsewhere_or_else_from_its_peers():
    estimator = taught((context(0, 0, 0), {0: 10.0, 1: 30.0}))
    speeds, counts = estimator.estimate(2, context(1, 1, 1)).devices
    assert (speeds.tolist(), counts.tolist()) == ([10.0, 30.0, 20.0], [0, 0, 0])


def test_ucb_is_blind_to_context_and_adds_the_ucb1_bonus():
    estimator = Ucb()
    for load, speeds in (0.1, {0: 10.0, 1: 20.0}), (0.9, {0: 30.0}):
        estimator.observe(context(load, load), ByRole(speeds, {}))
    speeds, _ = estimator.estimate(3, context(0.5, 0.5)).devices
    assert np.allclose(speeds, 20 * (1 + np.sqrt(2 * np.log(3) / np.array([2, 1]))))


def followed(speeds, loads=None):
    """What adaptive expects of each device before each round. NaN is a round that it sat out."""
    estimator, expected = Adaptive(), []
    for number, row in enumerate(speeds):
        seen = context(*[0.0 if loads is None else loads[number]] * len(row))
        expected.append(estimator.estimate(number + 1, seen).devices.flops_per_s)
        estimator.observe(seen, ByRole({d: s for d, s in enumerate(row) if s > 0}, {}))
    return np.array(expected), estimator


def noisy(rounds, swing):
    return np.arange(1, 9) * np.random.default_rng(0).uniform(1 - swing, 1 + swing, (rounds, 8))


def test_adaptive_averages_seconds_and_knows_its_own_error():
    speeds = noisy(150, 0.2)
    expected, estimator = followed(speeds)
    assert np.allclose(expected[-1], 1 / (1 / speeds[:-1]).mean(axis=0), rtol=0.01)
    assert np.allclose(estimator.relative_errors().devices, 0.2 / 3**0.5, rtol=0.15)


@pytest.mark.parametrize(
    ("swing", "factor", "within"), [(0.2, 3, 1), (0.01, 1.1, 1), (0.2, 1.4, 9)]
)
def test_adaptive_notices_a_change_as_soon_as_the_noise_allows(swing, factor, within):
    speeds = noisy(80, swing)
    speeds[50:, 0] /= factor
    expected, _ = followed(speeds)
    assert expected[50 + within, 0] == pytest.approx(1 / factor, rel=swing)
    assert np.allclose(expected[40:, 1:], np.arange(2, 9), rtol=swing / 2)


def test_adaptive_expects_of_a_node_in_a_new_context_what_its_peers_did_there():
    speeds = noisy(14, 0)
    speeds[10:] /= 4
    speeds[10:, 7] = np.nan
    assert followed(speeds, [0] * 10 + [0.7] * 4)[0][-1] == pytest.approx(np.arange(1, 9) / 4)


def test_an_unobserved_slow_down_decays():
    speeds = noisy(200, 0)
    speeds[20:22, 0], speeds[22:, 0] = 0.25, np.nan
    expected = followed(speeds)[0][:, 0]
    assert (expected[22], expected[-1]) == pytest.approx((0.25, 1), rel=0.02)


@pytest.mark.parametrize("speeds", ["np.zeros(len(c))", "np.full(len(c), np.nan)", "np.ones(9)"])
def test_estimates_that_cannot_be_right_are_refused(simulate, tmp_path, speeds):
    (tmp_path / "e.py").write_text(
        "import numpy as np\nclass E:\n    def estimate(self, number, context):\n"
        f"        return [({speeds}, np.ones(len(c))) for c in context]\n"
    )
    with pytest.raises(SplitbedError, match="each of the 4 devices needs a count, and a finite"):
        simulate(estimator="e.py:E")


@pytest.mark.parametrize("estimator", [Adaptive(), Hypercube(), Ucb(optimism=0)], ids=str)
def test_a_steady_speed_is_learnt_for_devices_and_for_edges(estimator):
    for _ in range(3):
        estimator.observe(context(0), ByRole({0: 10.0}, {0: 700.0}))
    devices, edges = estimator.estimate(4, context(0))
    assert [*devices.flops_per_s, *edges.flops_per_s] == pytest.approx([10, 700])
    assert [*devices.counts, *edges.counts] == [3, 3]


def test_the_oracle_gives_the_stated_speeds_without_noise():
    nodes = {
        "devices": {"count": 1, "speed": "2 GFLOP/s"},
        "edges": {"count": 1, "speed": "50 GFLOP/s"},
    }
    oracle = Oracle()
    oracle.world = World(Scenario.model_validate(nodes | {"world": {"speed_noise": 0.3}}), {})
    devices, edges = oracle.estimate(1, context(0))
    assert [*devices.flops_per_s, *edges.flops_per_s] == pytest.approx([2e9, 50e9])
