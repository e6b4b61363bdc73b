"""Models whose code does more than tensor operations. Samples have 6 numbers, and 3 classes."""

import os
import random
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset


def points():
    x = torch.randn(160, 6, generator=torch.Generator().manual_seed(3))
    y = x[:, 3:].argmin(1)
    return TensorDataset(x[:96], y[:96]), TensorDataset(5 * x[96:], y[96:])


def _tagged(padding):
    """Most rows are all padding, so some batches have no label that counts."""
    x = torch.randint(1, 9, (160, 4), generator=torch.Generator().manual_seed(3))
    x[torch.arange(160) % 3 > 0] = 0
    x[:, 3] = 0
    y = torch.where(x > 0, 1 + (x > 4), padding)
    return TensorDataset(x[:96], y[:96]), TensorDataset(x[96:], y[96:])


padded_as_torch, padded_with_0, padded_with_255 = (partial(_tagged, p) for p in (-100, 0, 255))


def tagger():
    return nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 6), nn.Linear(6, 3))


def without_padding(scores, labels):
    return functional.cross_entropy(scores.transpose(1, 2), labels, ignore_index=0)


class Chain(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = functional.dropout(layer(x).tanh(), 0.3, self.training)
        return self.layers[-1](x)


class Clamped(nn.Linear):
    def forward(self, x):
        for parameter in self.parameters():
            parameter.data.clamp_(-0.2, 0.2)
        return super().forward(x)


class Renormed(nn.Linear):
    def forward(self, x):
        self.weight.data = functional.normalize(self.weight.data)
        return super().forward(x)


class Listed(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.kept = [self.weight]

    def forward(self, x):
        return x @ self.kept[0].T + self.bias


def constraints():
    first = Chain(nn.Linear(6, 6), nn.Linear(6, 6))
    return Chain(first, Clamped(6, 6), Renormed(6, 6), Listed(6, 6), nn.Linear(6, 3))


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient / 2


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 6), nn.Linear(6, 3)
        self.normed = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.2))
        self.plain = nn.Sequential(nn.utils.spectral_norm(nn.Linear(6, 6)), nn.Tanh())
        self.other = nn.Linear(6, 6)
        self.plain.register_full_backward_hook(lambda _, given, __: (3 * given[0],))
        self.last.weight.register_hook(lambda gradient: gradient + self.last.weight.detach())
        self.register_forward_pre_hook(lambda _, given: given[0] + 1)
        self.register_forward_hook(lambda _, __, scores: 2 * scores)

    def forward(self, x):
        self.first.weight.data = self.first.weight.data.clamp(-0.3, 0.3)
        x = self.first(x)
        if self.training:
            x.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        x = checkpoint(self.normed, Halved.apply(x), use_reentrant=False)
        x = checkpoint(lambda value: self.other(value).tanh(), x, use_reentrant=False)
        return self.last(self.plain(x))


class Stateful(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.register_buffer("largest", torch.zeros(()), persistent=False)
        self.passes, self.centre, self.seen = 0, None, 0
        self.rng = np.random.default_rng(1)

    def forward(self, x):
        self.largest = self.largest.maximum(x.detach().max())
        self.latest = x.detach()
        if self.training:
            self.passes, self.seen = self.passes + 1, self.seen + len(x)
            mean = x.detach().mean(0)
            self.centre = mean if self.centre is None else (self.centre + mean) / 2
            x = x * (0.5 + self.rng.random())
        return super().forward(x - self.centre) * (1 + 1 / self.passes)

    def get_extra_state(self):
        return {"seen": self.seen}

    def set_extra_state(self, state):
        self.seen = state["seen"]


def stateful():
    return Chain(nn.Linear(6, 6), Stateful(), nn.Linear(6, 3))


class Jittered(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (np.random.rand() + random.random())


class Strict(nn.Linear):
    def forward(self, x):
        assert x.min() < 0, "neither a blank sample nor uniform noise"
        return super().forward(x)


def fussy():
    frozen = nn.BatchNorm1d(6).eval()
    return Chain(Strict(6, 6), frozen, Jittered(6, 6), nn.LazyLinear(6), Jittered(6, 3))


def dropping():
    return Chain(nn.Linear(6, 16), nn.Linear(16, 16), nn.Linear(16, 3))


def normed():
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Linear(6, 3))


class Noisy(nn.Module):
    def forward(self, x):
        return x.flip(1) + 0.1 * torch.randn_like(x)


def preprocessed():
    front = nn.Flatten(), Noisy(), nn.BatchNorm1d(6)
    return nn.Sequential(*front, nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3))


class Scaled(nn.Linear):
    def __init__(self, factor):
        super().__init__(6, 3)
        self.factor = factor

    def forward(self, x):
        return super().forward(x) * self.factor()


def with_a_global():
    counts = iter(range(1, 10**6))
    return nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), Scaled(lambda: next(counts)))


def by_process():
    factor = 1 + os.getpid() % 1000 / 1000
    return nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), Scaled(lambda: factor))
