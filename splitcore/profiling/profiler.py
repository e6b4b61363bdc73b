"""A model's profile: each block's operators, memory, outputs and weights, and its measured times.

Timings vary between measurements, but a seeded run must repeat. So each one is kept in the user's
cache folder, under a key that has the model, the host and the libraries' versions.
"""

import hashlib
import json
import platform
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from pydantic_core import to_json
from torch import Tensor

from splitcore.arrays import Floats
from splitcore.codecs.apply import CodecSet
from splitcore.config.train import TrainConfig
from splitcore.data import cache
from splitcore.errors import SplitbedError
from splitcore.learning.cutting.sample_exposure import shows_samples
from splitcore.learning.split_model import SplitModel, precision_of
from splitcore.learning.state.module_state import restored
from splitcore.profiling.block_counts import SIZES, count_blocks
from splitcore.profiling.block_pass import run_blocks
from splitcore.profiling.block_timing import BlockTimer
from splitcore.runtime import host
from splitcore.runtime.atomic_write import write_once
from splitcore.schedule.cost_model import coding_operation
from splitcore.schedule.profile import MAX_BLOCKS, Block, Profile, Timing

_MAX_SIZES = 6
"""At most this many batch sizes are timed. The others are interpolated."""
_DIRECTIONS = "forward", "backward"


def warm_up(split_model: SplitModel, x: Tensor) -> None:
    """Run every block once, so that first-use costs are not charged to a timed step."""
    with restored(split_model.model, *split_model.blocks, tensors=False):
        run_blocks(split_model, x, None)


class Profiler:
    """Profiles a model on some samples and, if there are any, their labels."""

    def __init__(self, split_model: SplitModel, x: Tensor, y: Tensor | None = None) -> None:
        if not 1 <= (length := len(split_model.all_blocks)) <= MAX_BLOCKS:
            raise SplitbedError(f"model: it has {length} blocks; group them into 1 to {MAX_BLOCKS}")
        if not split_model.trainable:
            raise SplitbedError("model: it has no parameter to train")
        self._split_model, self._x, self._y = split_model, x, y
        self._identity = (
            *(repr(split_model.model), split_model.block_names, split_model.source),
            sorted(split_model.trainable),
            *(x.shape[1:], x.dtype, y is None, torch.__version__, version("splitbed")),
        )

    def counted(self) -> Profile:
        """The profile without timings, counted on batches of two and three samples."""
        split_model, blocks, seen = self._split_model, [], set[str]()
        counts = self._cached("counts", lambda: count_blocks(split_model, *self._batch(SIZES[1])))
        shown = self._cached(
            "exposure", lambda: shows_samples(split_model, self._batch(SIZES[1])[0])
        )
        for block, name, fields in zip(
            split_model.all_blocks, split_model.block_names, counts, strict=True
        ):
            own = set(split_model.names([block])) - seen
            seen |= own
            trainable = [split_model.initial[name].nbytes for name in own & split_model.trainable]
            fields |= {
                "shows_samples": shown[block - 1] and block < len(shown),
                "weight_bytes": sum(split_model.initial[name].nbytes for name in own),
                "trainable_bytes": sum(trainable),
                "largest_trainable_bytes": max(trainable, default=0),
            }
            blocks.append(Block(name=name, **fields))
        if not any(block.forward_flops for block in blocks):  # no matrix product or convolution
            blocks = [_with_flops(b, [b.output_bytes / self._x.itemsize] * 2) for b in blocks]
        return Profile(
            blocks=tuple(blocks),
            input_bytes=self._x[0].nbytes,
            label_bytes=8 if self._y is None else self._y[0].nbytes,
            value_bytes=precision_of(split_model.model).itemsize,
            tied=_tied_blocks(split_model),
        )

    def timed(
        self, sizes: Collection[int], train: TrainConfig, codec_set: CodecSet | None = None
    ) -> Profile:
        """The profile with timings at these batch sizes, for this optimizer and these codecs."""
        timer, profile = BlockTimer(self._split_model), self.counted()
        speed = self._timed("speed", timer.host_flops_per_s, of_model=False).item()
        call = self._timed("call", timer.backward_call, of_model=False).item()
        work: dict[str, dict[int, Floats]] = {"forward": {}, "backward": {}}
        for size in (sizes := _spread({*sizes, min(SIZES[0], *sizes)})):
            both = self._timed(("passes", size), timer.passes, *self._batch(size))
            work["forward"][size], work["backward"][size] = both[0], np.maximum(both[1] - call, 0)
        accumulate, update = self._timed(train.update_operation, timer.updates, train)
        work |= {"accumulate": {0: accumulate}, train.update_operation: {0: update}}
        if codec_set:
            work |= self._coding_work(timer, codec_set, sizes)

        per_sample = (
            np.array([work[direction].pop(sizes[-1]) for direction in _DIRECTIONS]).T
            / speed
            / sizes[-1]
        )
        timing = Timing(
            host_flops_per_s=speed,
            batch_size=sizes[-1],
            backward_call_s=call / speed,
            seconds={
                operation: {size: (each / speed).tolist() for size, each in by_size.items()}
                for operation, by_size in work.items()
                if by_size
            },
        )
        return profile.model_copy(
            update={"blocks": _with_times(profile, per_sample), "timing": timing}
        )

    def _coding_work(
        self, timer: BlockTimer, codec_set: CodecSet, sizes: list[int]
    ) -> dict[str, dict[int, Floats]]:
        codec_set.codec_costs()  # tries each codec, so that its errors name it
        work: dict[str, dict[int, Floats]] = {}
        for tensor_kind, (name, digest) in codec_set.identities.items():
            for size in [0] if tensor_kind == "updates" else sizes:
                if size:
                    key, batch = (tensor_kind, name, digest, size), self._batch(size)
                    both = self._timed(key, timer.tensor_coding, codec_set, tensor_kind, *batch)
                else:
                    both = self._timed((tensor_kind, name, digest), timer.update_coding, codec_set)
                for step, each in zip(("encode", "decode"), both, strict=True):
                    work.setdefault(coding_operation(step, tensor_kind, name), {})[size] = each
        return work

    def _batch(self, size: int) -> tuple[Tensor, Tensor | None]:
        rows = torch.arange(size) % len(self._x)
        return self._x[rows], None if self._y is None else self._y[rows]

    def _timed(
        self, what: object, measure: Callable[..., Floats], *arguments: Any, of_model: bool = True
    ) -> Floats:
        key = what, host.processor_name(), platform.python_version()
        return np.array(self._cached(key, lambda: measure(*arguments).tolist(), of_model=of_model))

    def _cached(self, what: object, make: Callable[[], Any], *, of_model: bool = True) -> Any:
        """Return `make()`, cached on disk. Concurrent processes all use the first result
        written."""
        key = repr((what, self._identity if of_model else self._identity[-2:]))
        file = cache.root() / "profiles" / hashlib.sha256(key.encode()).hexdigest()
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        with restored(self._split_model.model, *self._split_model.blocks, tensors=False):
            text = to_json(make()).decode()
        with suppress(OSError, ValueError):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_once(file, text, 0o644)
            return json.loads(file.read_bytes())
        return json.loads(text)


def _spread(sizes: set[int]) -> list[int]:
    """At most _MAX_SIZES of these sizes, evenly spaced by rank."""
    ordered = sorted(sizes)
    places = np.linspace(0, len(ordered) - 1, min(len(ordered), _MAX_SIZES)).round()
    return [ordered[int(place)] for place in places]


def _with_times(profile: Profile, seconds: Floats) -> tuple[Block, ...]:
    """The blocks with their times. `seconds` is per sample, with shape (blocks, 2 directions).

    A pass with no counted FLOPs, such as pooling alone, gets its seconds * the model's mean FLOP/s.
    """
    flops = np.array([(block.forward_flops, block.backward_flops) for block in profile.blocks])
    flops_from_time = np.round(seconds * flops.sum() / seconds[flops > 0].sum())
    return tuple(
        _with_flops(block, own).model_copy(update={"forward_s": forward, "backward_s": backward})
        for block, own, (forward, backward) in zip(
            profile.blocks,
            np.where(flops, flops, flops_from_time).tolist(),
            seconds.tolist(),
            strict=True,
        )
    )


def _with_flops(block: Block, flops: list[float]) -> Block:
    return block.model_copy(update={"forward_flops": flops[0], "backward_flops": flops[1]})


def _tied_blocks(split_model: SplitModel) -> tuple[tuple[int, ...], ...]:
    """The groups of blocks that share a weight."""
    users: dict[str, list[int]] = {}
    for block in split_model.all_blocks:
        for name in split_model.names([block]):
            users.setdefault(name, []).append(block)
    return tuple(sorted({tuple(blocks) for blocks in users.values() if len(blocks) > 1}))
