"""What a data function returns is read as a plain PyTorch loop would read it."""

import random
from contextlib import ExitStack, closing

import numpy as np
import pytest
import torch

from harness import ROOT, assert_trained_as_plain_pytorch, write
from splitbed.results.load_workload import load_workload
from splitbed.scenarios.load import read_scenario
from splitbed.sweeps.cache_key import data_digest
from splitcore.config.data import DataConfig
from splitcore.data import loader
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles, gather

USER = ROOT / "tests" / "user"


@pytest.fixture
def load():
    """Each call is another node of one run."""
    fingerprint = loader.fingerprint(DataConfig(name="any.py:function"))

    def loaded(function, **arguments):
        files = stack.enter_context(closing(UserFiles(gather(USER / "loaders.py"))))
        data = DataConfig(name=f"{USER}/loaders.py:{function}", arguments=arguments)
        return loader.load(data, fingerprint, files)

    with ExitStack() as stack:
        yield loaded


@pytest.mark.parametrize(
    "by", ["sampler", "tensor", "list", "batch sampler", "whole batches", "subset"]
)
def test_a_loader_gives_only_the_rows_that_it_samples(load, by):
    dataset = load("split", by=by)
    assert dataset.train.x[:, 0].tolist() == list(range(5, 20))
    assert dataset.test.x[:, 0].tolist() == list(range(5))


@pytest.mark.parametrize("own", [False, True])
def test_a_balancing_sampler_balances_the_classes_and_drops_no_sample(load, own):
    train = load("balanced", own=own).train
    assert set(train.x[:, 0]) == set(range(20))
    assert train.y.mean() == pytest.approx(0.5, abs=0.06 * own)


@pytest.mark.parametrize("how", ["pad", "sort"])
def test_a_collate_function_is_applied_and_pads_to_the_longest_sample(load, how):
    dataset = load("collated", how=how)
    assert dataset.train.x.tolist() == [[2, 0, 0, 0], [2, 2, 2, 0], [2, 2, 0, 0]]
    assert (dataset.train.y.tolist(), dataset.test.x.tolist()) == ([0, 1, 2], [[2, 2, 2, 2]])


@pytest.mark.parametrize(
    "source", ["torch", "numpy", "python", "own torch", "own numpy", "own python", "module", "new"]
)
def test_a_random_sample_follows_from_the_seed_and_its_row_alone(load, source):
    controller, device = (load("noisy", source=source).train for _ in range(2))
    rows = np.array([7, 3, 12, 5])
    x, y = controller.batch(rows, 1)
    assert (x[:, 0].tolist(), y.tolist()) == ([7, 3, 12, 5], [1, 1, 0, 1])
    assert len({*x[:, 1], *controller.batch(rows, 2)[0][:, 1]}) == 8
    assert (device.batch(rows[2:], 1)[0] == x[2:]).all()


def test_drawing_leaves_the_global_generators_as_they_were(load):
    def next_draws(between):
        for seed in torch.manual_seed, np.random.seed, random.seed:
            seed(5)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    train = load("noisy", source="torch").train
    assert next_draws(lambda: train.batch(slice(4), 9)) == next_draws(lambda: None)


def test_a_rare_transform_is_random_and_noise_seeded_by_the_index_is_not(load):
    assert load("noisy", source="rare").train.draw is not None
    assert load("noisy", source="by index").train.draw is None


def test_a_shuffled_stream_is_read(load):
    assert sorted(load("stream", noise=0).train.x[:, 0]) == list(range(8))


@pytest.mark.parametrize(
    ("function", "arguments", "complaint"),
    [
        ("collated", {"how": "centre"}, "depend on the others in its batch"),
        ("noisy", {"source": "system"}, "twice under one seed gives two values"),
        ("stream", {"noise": 1}, "other samples on each pass"),
        ("unrepeatable", {}, "other data here than on the controller"),
    ],
)
def test_data_that_devices_cannot_draw_as_written_is_refused(load, function, arguments, complaint):
    with pytest.raises(SplitbedError, match=complaint):
        [load(function, **arguments) for _ in range(2)]


def test_a_random_dataset_has_a_stable_digest_in_a_sweep():
    def digest(source):
        data = f"data={{name: '{USER}/loaders.py:noisy', arguments: {{source: {source}}}}}"
        return data_digest(read_scenario("quickstart", [data]))

    assert digest("own numpy") == digest("own numpy") != digest("torch")


def test_devices_draw_each_sample_anew_and_train_as_plain_pytorch(live, tmp_path):
    data = {"name": f"{USER}/factories.py:jittered", "arguments": {"log": str(tmp_path / "log")}}
    run = live(rounds=8, data=data, train={"micro_batches": 2, "lr": 0.01})
    by_process = {}
    for line in (tmp_path / "log").read_text().splitlines():
        row, noise, process = line.split()
        by_process.setdefault(process, {}).setdefault(row, set()).add(noise)
    # A batch is a device's whole shard of six.
    assert sum(sum(len(d) >= 8 for d in rows.values()) == 6 for rows in by_process.values()) == 4
    assert run.summary["data"]["class_names"] == ["1", "2", "3"]
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize(("outputs", "labels"), [(None, [0, 1, 2]), (3, [0, 1, 2]), (4, [1, 2, 3])])
def test_labels_from_one_make_no_empty_class_unless_the_model_has_one(tmp_path, outputs, labels):
    x, y = np.ones((6, 1, 28, 28), np.float32), np.array([1, 2, 3] * 2)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    (tmp_path / "m.py").write_text(
        "from torch import nn\ndef build():\n    return nn.Sequential("
        f"nn.Conv2d(1, 2, 28), nn.Flatten(), nn.Linear(2, 2), nn.Linear(2, {outputs}))"
    )
    scenario = {"clock": "simulated", "devices": {"count": 1}, "train": {"eval_samples": 3}}
    scenario |= {"data": {"name": "npz", "path": "d.npz"}}
    scenario |= {"model": "m.py:build"} if outputs else {}
    with load_workload(read_scenario(str(write(tmp_path, scenario)))) as workload:
        dataset = workload.model_and_data.dataset
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == (labels * 2, labels)
    assert dataset.classes == (outputs or 3)


@pytest.mark.parametrize(("labels", "ignored"), [([1, 2, 3], 0), ([1, 2, 255], 255)])
def test_labels_keep_their_numbers_under_a_loss_that_ignores_one(tmp_path, labels, ignored):
    x, y = np.ones((6, 1, 28, 28), np.float32), np.array(labels * 2)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    scenario = {"clock": "simulated", "devices": {"count": 1}, "emulation": {"compute": "modelled"}}
    scenario |= {"data": {"name": "npz", "path": "d.npz"}}
    scenario |= {"train": {"loss": {"name": "cross-entropy", "ignore_index": ignored}}}
    with load_workload(read_scenario(str(write(tmp_path, scenario)))) as workload:
        assert workload.model_and_data.dataset.train.y.tolist() == labels * 2
