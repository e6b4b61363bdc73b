"""Finding the blocks of an ordinary module, and refusing those that are not the module."""

import random
import runpy

import pytest
import torch
from torch import nn

from harness import NETS
from splitcore.errors import SplitbedError
from splitcore.learning.cutting import equivalence
from splitcore.learning.cutting.traced_blocks import cut_into_blocks
from splitcore.learning.models import MODELS, Task

SAMPLES = torch.rand(4, 1, 28, 28)


class Ordinary(nn.Module):
    def __init__(self, forward, layers=None):
        super().__init__()
        self.run = forward
        self.layers = layers or nn.ModuleList(nn.Linear(28, 28) for _ in range(3))

    def forward(self, x):
        return self.run(x, *self.layers)


def cut(model):
    blocks = list(cut_into_blocks(model, SAMPLES[:2])[0].values())
    equivalence.check(model, blocks, SAMPLES)
    return blocks


def crossing(blocks):
    value, found = SAMPLES, []
    for block in blocks[:-1]:
        found.append(value := block(value))
    return found


def test_a_resnet_is_cut_between_its_residual_blocks():
    resnet = MODELS["resnet18"](Task((1, 28, 28), 10), stem="imagenet")
    blocks = cut(Ordinary(lambda x, inner: inner(x), nn.ModuleList([resnet])))
    sizes = [sum(p.numel() for p in each.parameters()) for each in (*blocks, *resnet)]
    assert sizes[:10] == sizes[10:]
    assert all(isinstance(value, torch.Tensor) for value in crossing(blocks))


def test_a_mask_a_skip_and_a_size_cross_as_a_tuple():
    values = crossing(cut(runpy.run_path(NETS)["Masked"]()))
    assert len(values) == 5
    assert [(t.dtype, t.dim()) for t in values[2]] == [
        *[(torch.int64, 0), (torch.int64, 3)],
        *[(torch.float32, 3)] * 2,
    ]


@pytest.mark.parametrize(
    "keep", [lambda x: x, lambda x: x.view(-1, 1, 28, 28), lambda x: 2 * x - 1]
)
def test_no_cut_is_offered_that_the_samples_would_cross(keep):
    def forward(x, a, b, c):
        x = keep(x)
        return c(b(a(x)) + x)

    assert len(cut(Ordinary(forward))) == 2


def test_tracing_leaves_the_model_as_it_was():
    layers = nn.ModuleList([nn.BatchNorm2d(1), nn.Linear(28, 28), nn.Linear(28, 28)])
    cut(model := Ordinary(lambda x, norm, a, b: b(a(norm(x))), layers))
    assert model.layers[0].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, a, b, c: b(a(x)) if x.sum() > 0 else c(x),
        lambda x, a, b, c: c(b(a(x)) if random.random() < 0.99 else a(x)),
        lambda x, a, b, c: c(b(a(x)) + torch.randn(28)),
    ],
)
def test_a_model_that_tracing_would_change_is_shown_how_to_pass_blocks(forward):
    with pytest.raises(SplitbedError, match=r"cannot be traced .*nn.Sequential\(block1"):
        cut(Ordinary(forward))


def test_a_cut_between_a_tensor_and_its_view_is_refused():
    def forward(x, a, b, c):
        hidden = a(x) * 1
        view = hidden.view(-1, 1, 28, 28)
        hidden.add_(c(b(hidden * 1)))
        return view

    with pytest.raises(SplitbedError, match="differ in output 1"):
        cut(Ordinary(forward))


class Detached(nn.Module):
    def forward(self, x):
        return x.detach()


def test_given_blocks_are_checked_on_outputs_gradients_and_ownership():
    model = Ordinary(lambda x, a, b, c: c(b(a(x))))
    a, b, c = model.layers
    for blocks, complaint in [
        ([a, c, b], "differ in output 1"),
        ([a, Detached(), b, c], "differ in the gradient of layers.0.weight"),
        ([a, b, nn.Linear(28, 28)], "block 3's weight is not a model parameter"),
    ]:
        with pytest.raises(SplitbedError, match=complaint):
            equivalence.check(model, blocks, SAMPLES)
