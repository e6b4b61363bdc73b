import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import NETS, assert_trained_as_plain_pytorch
from splitcore.config.data import DataConfig
from splitcore.data.datasets import digits, npz
from splitcore.data.partition import partition
from splitcore.errors import SplitbedError
from splitcore.seeds import batch_rows

LABELS = np.arange(1000) % 10
seeds = st.integers(0, 2**32 - 1)
kinds = st.sampled_from(["iid", "labels", "dirichlet"])


@given(seeds, st.integers(5, 40), kinds, st.sampled_from([0, 0.5, 3]))
def test_shards_cover_the_set_exactly_once(seed, count, kind, imbalance):
    shards = partition(LABELS, DataConfig(partition=kind, imbalance=imbalance), count, seed)
    assert len(shards) == count
    assert min(map(len, shards)) >= 2
    assert sorted(np.concatenate(shards)) == list(range(1000))


@given(seeds, st.lists(st.integers(2, 40), min_size=1, max_size=8), kinds)
def test_shards_have_the_sizes_stated_and_share_no_sample(seed, sizes, kind):
    shards = partition(LABELS, DataConfig(partition=kind, shard_sizes=sizes), len(sizes), seed)
    assert list(map(len, shards)) == sizes
    assert len(set(np.concatenate(shards))) == sum(sizes)


@pytest.mark.parametrize("samples", [None, 50])
def test_a_lower_alpha_gives_each_shard_fewer_classes(samples):
    def commonest_share(alpha):
        data = DataConfig(partition="dirichlet", alpha=alpha, samples_per_device=samples)
        shards = partition(LABELS, data, 10, seed=0)
        return np.mean([np.bincount(LABELS[shard]).max() / len(shard) for shard in shards])

    assert commonest_share(0.01) > 0.6 > commonest_share(1) > commonest_share(1000) < 0.2


@given(seeds)
def test_fifty_samples_fill_twenty_shards_at_an_alpha_of_a_hundredth(seed):
    shards = partition(LABELS[:50], DataConfig(partition="dirichlet", alpha=0.01), 20, seed)
    assert min(map(len, shards)) == 2
    assert sorted(np.concatenate(shards)) == list(range(50))


@given(seeds, st.integers(10, 20), st.integers(1, 4), st.sampled_from([None, 8]))
def test_a_shard_has_the_labels_and_samples_asked_for(seed, count, labels, samples):
    data = DataConfig(partition="labels", labels_per_device=labels, samples_per_device=samples)
    for shard in partition(LABELS, data, count, seed):
        assert len(set(LABELS[shard])) == labels
        assert len(shard) == (samples or len(shard))


@given(seeds, st.integers(1, 50), st.integers(1, 60))
def test_a_batch_never_repeats_a_sample(seed, shard_size, batch_size):
    rows = batch_rows(seed, 0, 1, 0, shard_size, batch_size)
    assert len(set(rows)) == len(rows) == min(shard_size, batch_size)


def test_the_digits_are_all_there_at_28_by_28():
    dataset = digits.load()
    assert len(dataset.train) + len(dataset.test) == 1797
    assert (dataset.train.x.shape[1:], dataset.classes) == ((1, 28, 28), 10)


def arrays(**changes):
    x, y = np.random.default_rng(0).normal(size=(40, 1, 28, 28)), np.arange(40) % 10
    return {"x_train": x, "y_train": y, "x_test": x[:10], "y_test": y[:10]} | changes


def test_a_users_arrays_train_their_model(live, tmp_path):
    np.savez(tmp_path / "x.npz", **arrays())
    run = live(rounds=2, model=f"{NETS}:small", data={"name": "npz", "path": "x.npz"})
    assert {device["batch_size"] for device in run.device_rounds} == {10}
    assert_trained_as_plain_pytorch(run)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"y_train": np.arange(39)}, "one class number for each sample"),
        ({"y_test": np.full(10, 0.5)}, "must hold class numbers"),
        ({"x_test": np.full((10, 1, 28, 28), np.nan)}, "finite numbers only"),
        ({"x_test": np.zeros((10, 784))}, r"a sample is \(1, 28, 28\) in x_train but \(784,\)"),
        ({"y_train": np.array([{}] * 40)}, "not a readable .npz"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, changes, complaint):
    np.savez(tmp_path / "x.npz", **arrays(**changes))
    with pytest.raises(SplitbedError, match=complaint):
        npz.read(tmp_path / "x.npz")
