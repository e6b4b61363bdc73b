"""Measuring a model block by block: FLOPs, CPU time, and the size of outputs and weights."""

import hashlib
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

from splitcore.errors import SplitbedError
from splitcore.learning.network import Network
from splitcore.learning.part import Part, Tensors
from splitcore.profile import MAX_BLOCKS, Block, Profile

_TIMED_PASSES = 5
_ENOUGH_CPU_S = 2.0

Meter = Callable[[list[float]], AbstractContextManager[None]]
"""Appends one reading to a list for the code that it encloses."""


@contextmanager
def _cpu_seconds(readings: list[float]) -> Iterator[None]:
    start = time.thread_time()
    yield
    readings.append(time.thread_time() - start)


@contextmanager
def _flops(readings: list[float]) -> Iterator[None]:
    # Imported here because it takes a second, and workers only ever warm up.
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        yield
    readings.append(counter.get_total_flops())


def _pass(network: Network, x: Tensor, meter: Meter) -> tuple[list[float], list[Tensors]]:
    """Each block alone: a reading for every forward, then for every backward, and the outputs."""
    forward: list[float] = []
    backward: list[float] = []
    outputs: list[Tensors] = []
    value = {"": x.clone()}
    for block in network.all_blocks:
        part = Part(network)
        part.adopt(network.select(network.initial, [block]))
        with meter(forward):
            value = part.forward([block], value, seed=0)
        if not all(isinstance(tensor, Tensor) for tensor in value.values()):
            raise SplitbedError(f"model: block {block} must return a tensor or a tuple of tensors")
        ones = {name: torch.ones_like(t) for name, t in value.items() if t.requires_grad}
        with meter(backward):
            part.backward(ones)
        outputs.append({n: t.detach().requires_grad_(t.requires_grad) for n, t in value.items()})
        value = {n: t.detach().requires_grad_(t.requires_grad) for n, t in value.items()}
    return forward + backward, outputs


def warm_up(network: Network, x: Tensor) -> None:
    """Pay every block's first-use costs now, so that no later cut pays them on the clock."""
    _pass(network, x, _cpu_seconds)


def profile(network: Network, x: Tensor, classes: int) -> Profile:
    """Profile a model on one batch, and check that it can be trained on such batches."""
    length = len(network.all_blocks)
    if not 1 <= length <= MAX_BLOCKS:
        raise SplitbedError(f"model: it has {length} blocks; group them into 1 to {MAX_BLOCKS}")
    if not network.trainable:
        raise SplitbedError("model: it has no parameter to train")
    flops, outputs = _pass(network, x, _flops)
    _check_scores(outputs[-1], len(x), classes)
    seconds = _median_seconds(network, x)
    work = _remembered_work(network, x, flops, seconds)

    blocks, counted = [], set[str]()
    for index, output in enumerate(outputs):
        own = set(network.names([index + 1])) - counted
        counted |= own
        blocks.append(
            Block(
                name=network.block_names[index],
                forward_flops=work[index] / len(x),
                backward_flops=work[length + index] / len(x),
                output_bytes=sum(t.nbytes for t in output.values()) / len(x),
                gradient_bytes=sum(t.nbytes for t in output.values() if t.requires_grad) / len(x),
                weight_bytes=sum(network.initial[name].nbytes for name in own),
                forward_s=seconds[index] / len(x),
                backward_s=seconds[length + index] / len(x),
            )
        )
    return Profile(blocks=tuple(blocks), tied=_ties(network))


def _check_scores(output: Tensors, batch_size: int, classes: int) -> None:
    shape = tuple(output[""].shape) if "" in output else None
    if shape is None or len(shape) != 2 or shape[0] != batch_size or shape[1] < classes:
        raise SplitbedError(
            f"model: for {batch_size} samples of {classes} classes it must return scores of shape "
            f"({batch_size}, {classes}), not {shape or 'a tuple'}"
        )


def _median_seconds(network: Network, x: Tensor) -> list[float]:
    passes: list[list[float]] = []
    while len(passes) < _TIMED_PASSES and sum(map(sum, passes)) < _ENOUGH_CPU_S:
        passes.append(_pass(network, x, _cpu_seconds)[0])
    return [statistics.median(readings) for readings in zip(*passes, strict=True)]


def _remembered_work(
    network: Network, x: Tensor, flops: list[float], seconds: list[float]
) -> list[float]:
    """Give what the counter misses (pooling, norms, LSTMs) the FLOPs that its time is worth.

    A timing differs from run to run, and a seeded run should not, so the first one is kept.
    """
    if all(flops):
        return flops
    counted_s = sum(s for s, count in zip(seconds, flops, strict=True) if count)
    flops_per_s = sum(flops) / counted_s if counted_s else 1e9
    work = [count or float(round(s * flops_per_s)) for s, count in zip(seconds, flops, strict=True)]

    identity = repr((network.model, network.source, x.shape, flops, torch.__version__))
    folder = Path(platformdirs.user_cache_dir("splitbed"), "work")
    file = folder / hashlib.sha256(identity.encode()).hexdigest()
    with suppress(OSError, ValueError):
        if len(kept := [float(word) for word in file.read_text().split()]) == len(work):
            return kept
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(" ".join(map(repr, work)))
    return work


def _ties(network: Network) -> tuple[tuple[int, ...], ...]:
    users: dict[str, list[int]] = {}
    for block in network.all_blocks:
        for name in network.names([block]):
            users.setdefault(name, []).append(block)
    return tuple(sorted({tuple(blocks) for blocks in users.values() if len(blocks) > 1}))
