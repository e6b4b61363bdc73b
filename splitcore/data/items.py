"""Reads (sample, label) pairs as arrays, one at a time, from a user's dataset or DataLoader."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from splitcore.data import samplers
from splitcore.data.dataset import Array
from splitcore.data.generators import Generators
from splitcore.errors import SplitbedError

type Pair = tuple[Array, Array]


class Items:
    """The items of a dataset. For a DataLoader, its sampler and collate function are applied."""

    def __init__(self, given: Any, source: str, *, training: bool) -> None:
        self.source = source
        loader = given if isinstance(given, DataLoader) else None
        self.dataset = cast(Any, given if loader is None else loader.dataset)
        self.is_stream = isinstance(self.dataset, IterableDataset) or not (
            hasattr(self.dataset, "__getitem__")
            and (loader is not None or hasattr(self.dataset, "__len__"))
        )
        self._collate: Any = None
        if loader is not None and loader.collate_fn not in (default_collate, default_convert):
            self._collate = loader.collate_fn
        self._batches = loader is not None and loader.batch_sampler is not None
        self._by_batch = False
        self._longest: list[Any] = []
        """The largest item. It is collated with every other, so that all are padded to its size."""
        self._sizes: set[int] = set()
        self._sorts = False
        self.generators = Generators(self.dataset, self._collate)
        self.keys: Sequence[Any] = ()
        if loader is not None and not self.is_stream:
            with Generators(loader).seeded(0):
                self.keys = samplers.sampled_keys(loader, training=training)
                self._by_batch = samplers.indexes_by_batch(loader)
        elif not self.is_stream:
            self.keys = range(len(self.dataset))
        if self._collate and self._batches:
            if isinstance(self.dataset, Iterator):
                self.dataset = list(self.dataset)
            with self.generators.seeded(0):
                self._examine_collate()

    def __iter__(self) -> Iterator[Pair]:
        return map(self._converted, self._raw())

    def __getitem__(self, row: int) -> Pair:
        return self._converted(self._fetch(self.keys[row]))

    def share_padding(self, other: Items) -> None:
        """Make both sets pad their samples to the longest sample in either."""
        if self._sizes and other._sizes:
            longest = max(self, other, key=lambda items: max(items._sizes))._longest
            sizes, sorts = self._sizes | other._sizes, self._sorts or other._sorts
            for items in self, other:
                items._longest, items._sizes, items._sorts = longest, sizes, sorts

    def _raw(self) -> Iterator[Any]:
        return iter(self.dataset) if self.is_stream else map(self._fetch, self.keys)

    def _fetch(self, key: Any) -> Any:
        if self._by_batch:
            return self.dataset[[key]]
        if self._batches and (several := getattr(self.dataset, "__getitems__", None)):
            fetched = several([key])
            if isinstance(fetched, list) and len(fetched) == 1:
                return fetched[0]
        return self.dataset[key]

    def _converted(self, item: Any) -> Pair:
        if self._collate and self._batches:
            own, *others = self._collated([item, *self._padding()])
            if self._sorts and as_bytes(own) == as_bytes(self._collated(self._longest)[0]):
                return others[0]
            return own
        item = self._collate(item) if self._collate else item
        return self._rows(item, 1)[0] if self._by_batch else self._pair(item)

    def _padding(self) -> list[Any]:
        return self._longest if len(self._sizes) > 1 else []

    def _examine_collate(self) -> None:
        """Detect whether the collate function pads or sorts, and reject it if it mixes samples."""

        def rows(items: list[Any], seed: int = 0) -> list[bytes]:
            self.generators.seed(seed)
            return list(map(as_bytes, self._collated(items)))

        shortest: list[Any] = []
        for item in self._raw():
            size = self._collated([item])[0][0].size
            if size > max(self._sizes, default=-1):
                self._longest = [item]
            if size <= min(self._sizes, default=size):
                shortest = [item]
            self._sizes.add(size)
        if self._padding():
            self._sorts = rows(shortest + self._longest) == rows(self._longest + shortest)
        first, padding = list(itertools.islice(self._raw(), 6)), self._padding()
        mixes = any(
            set(rows([own, one, *padding])).isdisjoint(rows([own, other, *padding]))
            for own, one, other in zip(first, first[1:], first[2:], strict=False)
        )
        if mixes or (self._sorts and rows(self._longest) != rows(self._longest, seed=1)):
            raise SplitbedError(
                f"{self.source}: its collate_fn makes a sample depend on the others in its batch, "
                "but devices draw their own batches; do that in the model's first block"
            )

    def _collated(self, items: list[Any]) -> list[Pair]:
        return self._rows(self._collate(list(items)), len(items))

    def _rows(self, batch: Any, count: int) -> list[Pair]:
        x, y = self._pair(batch)
        if x.shape[:1] != (count,) or y.shape[:1] != (count,):
            raise SplitbedError(
                f"{self.source}: a batch of {count} has samples of shape {x.shape} and labels of "
                f"shape {y.shape}; both need one row for each item, on their first axis"
            )
        return [(x[row, ...], y[row, ...]) for row in range(count)]

    def _pair(self, item: Any) -> Pair:
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise SplitbedError(f"{self.source}: each item must be a pair, (sample, label)")
        return _array(item[0]), _array(item[1])


def as_bytes(pair: Sequence[Array]) -> bytes:
    return pair[0].tobytes() + pair[1].tobytes()


def _array(value: Any) -> Array:
    """Convert to a new array. It is a copy, since a dataset may reuse one buffer."""
    if isinstance(value, Image.Image):
        return np.atleast_3d(np.array(value)).transpose(2, 0, 1)
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.array(value)
