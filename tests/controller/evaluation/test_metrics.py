import numpy as np
import pytest

from controller.evaluation.metrics import Metrics
from splitcore.data.dataset import Dataset, Samples


def test_each_score_by_hand():
    train, test = np.array([0, 0, 0, 1, 2]), np.array([0, 0, 0, 0, 0, 0, 1, 1, 2, 2])
    dataset = Dataset(Samples(train, train), Samples(test, test))
    metrics = Metrics(dataset, rows=[np.array([0, 1, 2]), np.array([3, 4])])
    lazy, keen = metrics.hits(np.zeros(10)), metrics.hits(np.array([0, 0, 0, 1, 1, 1, 1, 1, 2, 0]))
    scores = metrics.scores([lazy, keen], {0: lazy, 1: keen})
    assert scores.pop("scores_by_device")["device-1"] == {
        "accuracy": 0.6,
        "own_classes_accuracy": 0.75,
    }
    assert scores == pytest.approx(
        {
            "accuracy": 0.6,
            "balanced_accuracy": (1 / 3 + 2 / 3) / 2,
            "own_classes_accuracy": (1 + 0.75) / 2,
            "majority_accuracy": 0.6,
            "majority_balanced_accuracy": 1 / 3,
        }
    )


def test_private_parts_do_better_on_their_own_classes(live):
    data = {"partition": "labels", "labels_per_device": 3}
    same_cuts = {"planner": "fixed", "train": {"eval_every": 40}}
    summary = live(scheme="u-psl", rounds=40, data=data, **same_cuts).summary
    assert summary["own_classes_accuracy"] > 0.8 > 0.5 > summary["accuracy"]


def test_a_lost_device_still_counts_toward_accuracy(local):
    run = local(
        scheme="u-psl",
        rounds=2,
        devices={"count": 2},
        edges={"count": 1},
        faults=[{"kind": "kill", "node": "device-1", "round": 2}],
    )
    scores = [run.summary["scores_by_device"][f"device-{d}"]["accuracy"] for d in (0, 1)]
    assert run.summary["accuracy"] == pytest.approx(sum(scores) / 2)
