"""The built-in models, and what the profiler says of models."""

import json

import pytest
import torch
from torch import nn

from harness import NETS, assert_trained_as_plain_pytorch, cli
from splitcore.config.train import TrainConfig
from splitcore.errors import SplitbedError
from splitcore.learning.models import MODELS, Task
from splitcore.learning.split_model import SplitModel
from splitcore.profiling.profiler import Profiler

CIFAR = Task((3, 32, 32), 10)


def blocks_of(model, samples):
    split_model = SplitModel(model, dict(model.named_children()), loss=None)
    return Profiler(split_model, samples).timed([len(samples)], TrainConfig()).blocks


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("task", [Task((28, 28), 3), Task((3, 48, 70), 7)], ids=str)
def test_a_built_in_fits_the_data(name, task):
    assert MODELS[name](task)(task.blank(2)).shape == (2, task.classes)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"transformer"}))
@pytest.mark.parametrize(("norm", "kind"), [("batch", nn.BatchNorm2d), ("group", nn.GroupNorm)])
def test_a_built_in_takes_either_norm(name, norm, kind):
    kinds = [type(module) for module in MODELS[name](CIFAR, norm=norm).modules()]
    assert kinds.count(kind) == kinds.count(nn.Conv2d)


@pytest.mark.parametrize(
    ("name", "task", "options", "blocks", "parameters"),
    [
        ("alexnet", CIFAR, {}, 8, 23_272_266),
        ("resnet18", Task((3, 224, 224), 1000), {}, 10, 11_689_512),
        ("resnet18", CIFAR, {}, 10, 11_173_962),
        ("resnet18", CIFAR, {"stem": "imagenet"}, 10, 11_181_642),
        ("vgg16", CIFAR, {"norm": "none"}, 16, 14_714_688 + 2 * 513 * 512 + 5130),
    ],
)
def test_a_built_in_has_its_published_size(name, task, options, blocks, parameters):
    model = MODELS[name](task, **options)
    assert (len(model), sum(p.numel() for p in model.parameters())) == (blocks, parameters)


@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_a_built_in_trains_split_as_it_does_whole(live, name):
    assert_trained_as_plain_pytorch(live(model=name, rounds=2, train={"batch_size": 8, "lr": 0.02}))


def test_the_profile_command_counts_alexnet(tmp_path):
    blocks = json.loads(cli("profile", "alexnet", "--json", cwd=tmp_path).stdout)["blocks"]
    forward = [0.88, 14.16, 21.23, 28.31, 18.87, 8.39, 33.55, 0.08]
    assert [round(block["forward_flops"] / 1e6, 2) for block in blocks] == forward
    assert [b["backward_flops"] / b["forward_flops"] for b in blocks] == [1] + [2] * 7
    assert sum(block["weight_bytes"] for block in blocks) == 4 * 23_272_266
    assert all(block["forward_s"] > 0 < block["backward_s"] for block in blocks)


def test_the_profile_command_shows_a_traced_models_blocks(tmp_path):
    shown = cli("profile", f"{NETS}:Tied", cwd=tmp_path).stdout
    assert all(word in shown for word in ("encode", "middle.4", "blocks [1, 5] share weights"))


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


class Attending(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(*[x[:, None]] * 3)[:, 0]


def test_fused_grouped_and_uncounted_blocks_are_neither_free_nor_overcharged():
    model = nn.Sequential(
        Recurrent(8, 16, batch_first=True),
        Attending(),
        nn.Conv1d(8, 8, 3, groups=8),
        nn.MaxPool1d(2),
    )
    lstm, attention, depthwise, pool = blocks_of(model, torch.randn(4, 8, 8))
    assert lstm.forward_flops == 8 * 2 * 4 * 16 * (8 + 16)
    assert attention.forward_flops == 2 * 2 * 8 * 8 * 16
    assert depthwise.backward_flops == 2 * depthwise.forward_flops == 2 * 2 * 8 * 14 * 3
    assert pool.forward_flops > 0 < pool.backward_flops


@pytest.mark.parametrize(
    "small", [{"train": {"batch_size": 1}}, {"data": {"shard_sizes": [9, 9, 9, 1]}}], ids=str
)
def test_batchnorm_on_a_batch_of_one_gets_a_clear_message(live, small):
    with pytest.raises(SplitbedError, match="BatchNorm cannot train on a batch of one"):
        live(model=f"{NETS}:awkward", **small)


def test_a_shard_one_larger_than_the_batch_leaves_no_batch_of_one(live):
    run = live(model=f"{NETS}:awkward", rounds=3, data={"samples_per_device": 33})
    assert run.summary["device_rounds"] == {"ok": 12}


def test_a_model_that_diverges_in_its_last_step_is_not_saved_as_trained(live):
    with pytest.raises(SplitbedError, match="training diverged"):
        live(rounds=1, train={"lr": 3e38, "eval_every": 0})


def test_a_gpu_that_is_not_there_is_named(live):
    with pytest.raises(SplitbedError, match="cuda:99 is asked for"):
        live(edges={"processor": "cuda:99"})
