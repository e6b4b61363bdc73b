"""Datasets as a user writes them."""

import os

import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset


class Stripes(Dataset):
    def __init__(self):
        self.noise = torch.randint(60, (50, 28, 28), dtype=torch.uint8)

    def __len__(self):
        return 50

    def __getitem__(self, index):
        image = Image.fromarray(self.noise[index].numpy().copy())
        image.paste(255, (0, index % 5 * 5, 28, index % 5 * 5 + 3))
        return image, index % 5


def stripes(log=None):
    if log:
        with open(log, "a") as file:
            print("called", file=file)
    return Stripes(), Stripes()


def sentences():
    labels = torch.arange(400) % 2
    ids = torch.randint(10, (400, 6)) + 10 * labels[:, None]
    return TensorDataset(ids[:300], labels[:300]), TensorDataset(ids[300:], labels[300:])


def ragged():
    items = [(torch.zeros(length), 0) for length in (3, 4)]
    return items, items


class Jittered(Dataset):
    """Labels start at 1. Each read adds new noise, and may be logged."""

    def __init__(self, log):
        self.images, self.log = torch.rand(24, 1, 28, 28), log

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        noise = torch.rand(())
        if self.log:
            with open(self.log, "a") as file:
                print(index, noise.item(), os.getpid(), file=file)
        return self.images[index] + noise, 1 + index % 3


def jittered(log=None):
    return Jittered(log), Jittered(None)
