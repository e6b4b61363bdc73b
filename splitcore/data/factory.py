"""The user's own function, which returns a training and a test `Dataset`. Each is read once."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from splitcore.data.dataset import Array, Dataset, check_size, checked
from splitcore.errors import SplitbedError
from splitcore.recipe import Data
from splitcore.usercode import UserFiles


def read(data: Data, path: Path | None, files: UserFiles, say: Callable[[str], None]) -> Dataset:
    make, source = files.load(data.name), f"data: {Path(data.name).name}"
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
    with files.blamed("reading the data"):
        made = make(**({"path": str(path)} if path else {}), **data.arguments)
        if not (isinstance(made, tuple | list) and len(made) == 2):
            raise SplitbedError(f"{source} must return two datasets: (train, test)")
        return checked(source, *_arrays(made[0], source, say), *_arrays(made[1], source, say))


def _arrays(dataset: Any, source: str, say: Callable[[str], None]) -> tuple[Array, Array]:
    xs: list[Array] = []
    ys: list[Array] = []
    for item in _items(dataset):
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise SplitbedError(f"{source}: each item must be a pair, (sample, label)")
        xs.append(x := _array(item[0]))
        ys.append(y := _array(item[1]))
        if (x.shape, x.dtype, y.shape) != (xs[0].shape, xs[0].dtype, ys[0].shape):
            raise SplitbedError(
                f"{source}: item 0 is {xs[0].dtype} {xs[0].shape} but item {len(xs) - 1} is "
                f"{x.dtype} {x.shape}; resize or pad samples and labels to one shape"
            )
        if len(xs) % 256 == 1:
            count = len(dataset) if hasattr(dataset, "__len__") else len(xs)
            check_size(source, count * max(x.nbytes, 1024))
            say(f"reading the data: {len(xs):,} samples")
    if not xs:
        raise SplitbedError(f"{source} returned an empty dataset")
    return np.stack(xs), np.stack(ys)


def _items(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, torch.utils.data.DataLoader):
        dataset = dataset.dataset
    if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        yield from dataset
    else:
        yield from (dataset[index] for index in range(len(dataset)))


def _array(value: Any) -> Array:
    """A copy, since a dataset may fill one buffer again and again."""
    if isinstance(value, Image.Image):
        return np.atleast_3d(np.array(value)).transpose(2, 0, 1)
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.array(value)
