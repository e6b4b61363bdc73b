import numpy as np

from controller.estimators.hypercube import Hypercube
from controller.estimators.ucb import Ucb
from splitcore.arrays import ByRole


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


def test_ucb_is_blind_to_context_and_hopeful_in_proportion_to_its_doubt():
    estimator = Ucb()
    for load, speeds in (0.1, {0: 10.0, 1: 20.0}), (0.9, {0: 30.0}):
        estimator.observe(context(load, load), ByRole(speeds, {}))
    speeds, _ = estimator.estimate(3, context(0.5, 0.5)).devices
    assert np.allclose(speeds, 20 * (1 + np.sqrt(2 * np.log(3) / np.array([2, 1]))))
