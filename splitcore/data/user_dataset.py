"""Reads the training and test sets that the user's data function returns.

Both are read into arrays. If reading a training item again gives another value, the dataset has
random transforms: the arrays then hold one draw, and batches come from the user's dataset itself.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from splitcore.arrays import Ints
from splitcore.config.data import DataConfig
from splitcore.data.dataset import Array, Dataset, Samples, check_size, validated_dataset
from splitcore.data.generators import Generators
from splitcore.data.items import Items, Pair, as_bytes
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles

_PROBES = 32
"""How many rows are read again to compare two readings."""
_MIN_REREADS = 512
"""Rereads of a dataset that uses a random generator, since a transform may apply only rarely."""


def read(
    data: DataConfig, path: Path | None, files: UserFiles, on_progress: Callable[[str], None]
) -> Dataset:
    with files.wrap_user_errors("reading the data"), Generators().seeded(0), ExitStack() as stack:
        train, test = _call(data, path, files)
        for items in train, test:
            stack.enter_context(items.generators.restored())  # a model or planner may share one
            items.generators.seed_own(0)
        position = train.generators.position()
        x, y = _arrays(train, on_progress)
        used_a_generator = train.generators.position() != position
        dataset = validated_dataset(train.source, x, y, *_arrays(test, on_progress))
        if not train.is_stream and len(set(train.keys)) < len(x):
            note = f"the sampler's own draws; its {len(set(train.keys)):,} samples repeat by weight"
            dataset = replace(dataset, notes=(note,))
        if train.is_stream:
            _check_stream(train, x, y)
        elif _is_random(train, x, y, thoroughly=used_a_generator):
            if (digest := _draws_digest(train)) != _draws_digest(train):
                raise SplitbedError(
                    f"{train.source}: reading an item twice under one seed gives two values; draw "
                    "from a generator of torch, NumPy or Python, and change no sample in place"
                )
            return _with_random_draws(train, replace(dataset, draws_digest=digest), files)
        return dataset


def reopen(stored: Dataset, data: DataConfig, path: Path | None, files: UserFiles) -> Dataset:
    """Call the function for its random training set, without reading all of it again."""
    with files.wrap_user_errors("reading the data"), Generators().seeded(0):
        train, _ = _call(data, path, files)
        if len(train.keys) != len(stored.train) or _draws_digest(train) != stored.draws_digest:
            raise SplitbedError(
                f"{train.source} returned other data here than on the controller; with random "
                "transforms every device calls it, so it must return the same datasets each time"
            )
    return _with_random_draws(train, stored, files)


def _call(data: DataConfig, path: Path | None, files: UserFiles) -> tuple[Items, Items]:
    make, source = files.load(data.name), f"data: {Path(data.name).name}"
    Generators().seed(0)  # importing the file may have drawn from them
    torch.manual_seed(0)
    made = make(**({"path": str(path)} if path else {}), **data.arguments)
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise SplitbedError(f"{source} must return two datasets: (train, test)")
    train, test = Items(made[0], source, training=True), Items(made[1], source, training=False)
    train.share_padding(test)
    return train, test


def _arrays(items: Items, on_progress: Callable[[str], None]) -> Pair:
    xs: list[Array] = []
    ys: list[Array] = []
    for x, y in items:
        xs.append(x)
        ys.append(y)
        if (x.shape, x.dtype, y.shape) != (xs[0].shape, xs[0].dtype, ys[0].shape):
            raise SplitbedError(
                f"{items.source}: item 0 is {xs[0].dtype} {xs[0].shape} but item {len(xs) - 1} is "
                f"{x.dtype} {x.shape}; resize or pad samples and labels to one shape"
            )
        if len(xs) % 256 == 1:
            check_size(items.source, max(len(items.keys), len(xs)) * max(x.nbytes, 1024))
            on_progress(f"reading the data: {len(xs):,} samples")
    if not xs:
        raise SplitbedError(f"{items.source} returned an empty dataset")
    return np.stack(xs), np.stack(ys)


def _is_random(items: Items, x: Array, y: Array, *, thoroughly: bool) -> bool:
    rows: Iterable[int] = _probed_rows(len(x))
    if thoroughly:
        rows = itertools.islice(itertools.cycle(range(len(x))), max(len(x), _MIN_REREADS))
    for row in rows:
        sample, label = items[row]
        if as_bytes((sample, label.astype(y.dtype))) != as_bytes((x[row], y[row])):
            return True
    return False


def _check_stream(items: Items, x: Array, y: Array) -> None:
    """Check that a second pass gives no new samples. It may be shuffled or empty."""
    known = {hash(as_bytes(pair)) for pair in zip(x, y, strict=True)}
    for sample, label in itertools.islice(items, _MIN_REREADS):
        if hash(as_bytes((sample, label.astype(y.dtype)))) not in known:
            raise SplitbedError(
                f"{items.source}: its training set gives other samples on each pass, but has no "
                "index to draw a shard's by; give it __len__ and __getitem__, or return "
                "list(dataset) to train on one pass"
            )


def _probed_rows(count: int) -> list[int]:
    return [int(row) for row in np.linspace(0, count - 1, min(count, _PROBES))]


def _draw_rows(items: Items, rows: Iterable[int], seed: int) -> list[Pair]:
    """Read these rows, seeding each from (seed, row), so a batch may be drawn in pieces."""
    pairs = []
    with items.generators.restored():
        for row in rows:
            address = hashlib.blake2b(f"{seed} {row}".encode(), digest_size=4)
            items.generators.seed(int.from_bytes(address.digest()))
            pairs.append(items[row])
    return pairs


def _draws_digest(items: Items) -> str:
    pairs = _draw_rows(items, _probed_rows(len(items.keys)), seed=0)
    return hashlib.sha256(b"".join(map(as_bytes, pairs))).hexdigest()


def _with_random_draws(items: Items, dataset: Dataset, files: UserFiles) -> Dataset:
    like, label_shape = dataset.train.x[:1].copy(), dataset.train.y.shape[1:]

    def draw(rows: Ints, seed: int) -> tuple[Array, Ints]:
        with files.wrap_user_errors("reading the data"):
            pairs = _draw_rows(items, rows.tolist(), seed)
        x = np.empty((len(rows), *like.shape[1:]), like.dtype)
        y = np.empty((len(rows), *label_shape), np.int64)
        for index, (sample, label) in enumerate(pairs):
            if (sample.shape, sample.dtype, label.size) != (x.shape[1:], x.dtype, y[index].size):
                raise SplitbedError(
                    f"{items.source}: item {rows[index]} was {x.dtype} {x.shape[1:]} and is now "
                    f"{sample.dtype} {sample.shape}; resize or pad samples and labels to one shape"
                )
            x[index], y[index] = sample, label.reshape(label_shape)
        return x, y

    return replace(dataset, train=Samples(dataset.train.x, dataset.train.y, draw))
