"""DataLoaders and random datasets. A sample's first value is its index."""

import os
import random

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data
from torch.utils.data import DataLoader

POOL = data.TensorDataset(torch.arange(20.0)[:, None], (torch.arange(20) >= 16).long())
SHARED = np.random.default_rng(1)


def split(by):
    def loader(rows):
        sampler = data.SubsetRandomSampler(rows)
        batches = data.BatchSampler(sampler, 4, drop_last=False)
        return {
            "sampler": DataLoader(POOL, 4, sampler=sampler, drop_last=True),
            "tensor": DataLoader(POOL, 4, sampler=data.SubsetRandomSampler(torch.tensor(rows))),
            "list": DataLoader(POOL, 4, sampler=rows),
            "batch sampler": DataLoader(POOL, batch_sampler=[rows[:2], rows[2:]]),
            "whole batches": DataLoader(POOL, None, sampler=batches),
            "subset": DataLoader(data.Subset(POOL, rows), 4, shuffle=True),
        }[by]

    return loader(list(range(5, 20))), loader(list(range(5)))


class Balanced:
    def __iter__(self):
        return (random.randrange(*random.choice([(0, 16), (16, 20)])) for _ in range(20))


def balanced(own):
    weighted = data.WeightedRandomSampler([1 / 16] * 16 + [1 / 4] * 4, 20)
    return DataLoader(POOL, 4, sampler=Balanced() if own else weighted), POOL


def collated(how):
    def pad(batch):
        if how == "sort":
            batch.sort(key=lambda item: -len(item[0]))
        x = pad_sequence([x for x, _ in batch], batch_first=True)
        return x - x.mean(0) if how == "centre" else 2 * x, torch.tensor([y for _, y in batch])

    items = [(torch.ones(length), label) for label, length in enumerate([1, 3, 2, 4])]
    return DataLoader(items[:3], 2, collate_fn=pad), DataLoader(items[3:], 2, collate_fn=pad)


class Noisy:
    def __init__(self, source):
        self.source = source
        self.numpy, self.torch, self.python = (
            np.random.default_rng(),
            torch.Generator(),
            random.Random(),
        )

    def __len__(self):
        return 20

    def __getitem__(self, index):
        noise = {
            "torch": lambda: torch.rand(()).item(),
            "numpy": np.random.rand,
            "python": random.random,
            "own torch": lambda: torch.rand((), generator=self.torch).item(),
            "own numpy": self.numpy.random,
            "own python": self.python.random,
            "module": lambda: SHARED.random(),
            "new": lambda: np.random.default_rng().random(),
            "rare": lambda: float(random.random() < 0.02),
            "by index": lambda: np.random.seed(index) or np.random.rand(),
            "system": lambda: int.from_bytes(os.urandom(4)),
        }[self.source]()
        return np.array([index, noise], float), index % 2


def noisy(source):
    return Noisy(source), Noisy(source)


def unrepeatable():
    dataset = Noisy("torch")
    offset = int.from_bytes(os.urandom(4))
    return DataLoader(
        dataset, collate_fn=lambda b: (np.stack([x + offset for x, _ in b]), [y for _, y in b])
    ), [dataset[0]]


class Stream(data.IterableDataset):
    def __init__(self, noise):
        self.noise = noise

    def __iter__(self):
        return (([i + self.noise * random.random()], i % 2) for i in random.sample(range(8), 8))


def stream(noise):
    return Stream(noise), Stream(noise)
