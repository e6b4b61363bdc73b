"""Measuring a model block by block: FLOPs, CPU time, and the size of outputs and weights."""

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy from torch.nn.attention import SDPBackend, sdpa_kernel
lazy from torch.utils.flop_counter import FlopCounterMode

from splitcore.data import cache
from splitcore.errors import SplitbedError
from splitcore.files import write_once
from splitcore.learning.network import Network, precision_of
from splitcore.learning.part import Part, Tensors
from splitcore.profile import MAX_BLOCKS, Block, Profile
from splitcore.recipe import Train

_TIMED_PASSES = 5
_LEAST_CPU_S, _ENOUGH_CPU_S = 0.06, 2.0

Shape = tuple[int, ...]
Meter = Callable[[list[float]], AbstractContextManager[None]]
"""Appends one reading to a list for the code that it encloses."""


@contextmanager
def _cpu_seconds(readings: list[float]) -> Iterator[None]:
    start = time.thread_time()
    yield
    readings.append(time.thread_time() - start)


@contextmanager
def _flops(readings: list[float]) -> Iterator[None]:
    # The counter sees nothing in fused attention and LSTMs, so they run unfused for it.
    mended = {torch.ops.aten.convolution_backward: _convolution_backward_flops}
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False, custom_mapping=mended) as counter,
    ):
        yield
    readings.append(counter.get_total_flops())


def _convolution_backward_flops(
    output: Shape, given: Shape, weight: Shape, *settings: Any, **_: Any
) -> int:
    """The forward pass again for each gradient. torch's own count ignores groups."""
    transposed, (of_input, of_weight, _bias) = settings[4], settings[7]
    forward = 2 * math.prod(given if transposed else output) * math.prod(weight[1:])
    return forward * int(of_input + of_weight)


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


def profile(network: Network, x: Tensor, label_bytes: int = 8, micro_batches: int = 1) -> Profile:
    """Profile a model on one batch."""
    length = len(network.all_blocks)
    if not 1 <= length <= MAX_BLOCKS:
        raise SplitbedError(f"model: it has {length} blocks; group them into 1 to {MAX_BLOCKS}")
    if not network.trainable:
        raise SplitbedError("model: it has no parameter to train")
    _, outputs = _pass(network, x, _cpu_seconds)
    seconds = _median_seconds(network, x)
    work = _work(network, x, seconds)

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
                trainable_bytes=sum(network.initial[n].nbytes for n in own & network.trainable),
                forward_s=seconds[index] / len(x),
                backward_s=seconds[length + index] / len(x),
            )
        )
    return Profile(
        blocks=tuple(blocks),
        label_bytes=label_bytes,
        value_bytes=precision_of(network.model).itemsize,
        micro_batch_cost=_micro_batch_cost(network, x, micro_batches)
        if micro_batches > 1
        else None,
        tied=_ties(network),
    )


def _micro_batch_cost(network: Network, x: Tensor, count: int) -> float:
    """The two take turns, because a host's speed drifts."""
    pieces, ratios, spent_s = x.tensor_split(min(count, len(x))), list[float](), 0.0
    while len(ratios) < 2 * _TIMED_PASSES and spent_s < _ENOUGH_CPU_S:
        whole_s, pieces_s = (_training_seconds(network, batches) for batches in ([x], pieces))
        ratios.append(pieces_s / whole_s)
        spent_s += whole_s + pieces_s
    return statistics.median(ratios)


def _training_seconds(network: Network, batches: Sequence[Tensor]) -> float:
    part, readings = Part(network), list[float]()
    part.adopt(network.initial)
    with _cpu_seconds(readings):
        for x in batches:
            outputs = part.forward(network.all_blocks, {"": x.clone()}, seed=0)
            part.backward({n: torch.ones_like(t) for n, t in outputs.items() if t.requires_grad})
        part.step(Train(), lr=0.0)
    return readings[0]


def _median_seconds(network: Network, x: Tensor) -> list[float]:
    passes: list[list[float]] = []
    while sum(map(sum, passes)) < (_ENOUGH_CPU_S if len(passes) < _TIMED_PASSES else _LEAST_CPU_S):
        passes.append(_pass(network, x, _cpu_seconds)[0])
    return [statistics.median(readings) for readings in zip(*passes, strict=True)]


def _work(network: Network, x: Tensor, seconds: list[float]) -> list[float]:
    """Give what the counter misses (pooling, norms, embeddings) the FLOPs that its time is worth.

    A timing differs from run to run, and a seeded run should not, so the first one is kept. The
    counter takes seconds to load, so it is not asked again of a model that its layers define.
    """
    homes = ("torch.nn.", "splitcore.")
    defined = all(type(module).__module__.startswith(homes) for module in network.model.modules())
    flops = None if defined else _pass(network, x, _flops)[0]
    versions = torch.__version__, version("splitbed")
    identity = repr((network.model, network.block_names, network.source, x.shape, flops, versions))
    identity += repr(sorted(network.trainable))
    file = cache.root() / "work" / hashlib.sha256(identity.encode()).hexdigest()
    if len(kept := _numbers_in(file)) == len(seconds):
        return kept

    flops = flops or _pass(network, x, _flops)[0]
    counted_s = sum(s for s, count in zip(seconds, flops, strict=True) if count)
    flops_per_s = sum(flops) / counted_s if counted_s else 1e9
    work = [count or float(round(s * flops_per_s)) for s, count in zip(seconds, flops, strict=True)]
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_once(file, " ".join(map(repr, work)), 0o644)
    return kept if len(kept := _numbers_in(file)) == len(work) else work


def _numbers_in(file: Path) -> list[float]:
    try:
        return [float(word) for word in file.read_text().split()]
    except OSError, ValueError:
        return []


def _ties(network: Network) -> tuple[tuple[int, ...], ...]:
    users: dict[str, list[int]] = {}
    for block in network.all_blocks:
        for name in network.names([block]):
            users.setdefault(name, []).append(block)
    return tuple(sorted({tuple(blocks) for blocks in users.values() if len(blocks) > 1}))
