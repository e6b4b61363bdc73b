"""Datasets as a user writes them."""

import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset


class Stripes(Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        image = Image.fromarray(torch.randint(60, (28, 28), dtype=torch.uint8).numpy())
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
