"""Times the calibration suite in plain PyTorch by the wall clock, and fits a Hardware to it."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from splitbed.calibrate import fit, suite
from splitbed.calibrate.suite import Case
from splitcore.arrays import Floats
from splitcore.config.hardware import Hardware, Validation
from splitcore.config.power import Power
from splitcore.config.scenario import Scenario
from splitcore.learning.compute_device import ComputeDevice
from splitcore.learning.split_model import SplitModel
from splitcore.profiling.operator_counts import OperatorCounter
from splitcore.profiling.profiler import Profiler
from splitcore.profiling.reference_workload import FLOPS, ReferenceWorkload
from splitcore.runtime import host
from splitcore.schedule.cost_model import CostModel

_PRIOR = fit.Prior(fit.uniform_costs(2e-5, 2e-11, 2e-10), [3] * 3, [1] * 3, [0.5] * 3)
_MIN_REPEATS, _MIN_S, _ENOUGH_S = 5, 0.15, 2.0


class Check(NamedTuple):
    """The measured and predicted time of one training step, for a model left out of the fit."""

    name: str
    batch_size: int
    forward_flops: float
    measured_s: float
    predicted_s: float

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s - 1


def calibrate(
    name: str, processor: str, on_progress: Callable[[str], None]
) -> tuple[Hardware, list[Check]]:
    bench = _Bench(ComputeDevice(processor))
    rows: list[tuple[Floats, float]] = []
    for case in suite.layer_stacks():
        on_progress(f"timing {case.name} layers")
        rows += bench.passes(case)
    counts, seconds = map(np.array, zip(*rows, strict=True))
    costs = fit.fit_costs(counts, seconds, _PRIOR)
    described = partial(as_hardware, name, bench.description(), bench.speed(), costs)
    unchecked = described(Validation(0, 0, (0, 0), (0, 0)))
    checks = []
    for case in suite.whole_models():
        on_progress(f"checking on {case.name}")
        checks.append(bench.check(case, unchecked))
    return described(validation(checks)), checks


def as_hardware(
    name: str,
    source: str,
    speed: float,
    costs: Floats,
    found: Validation,
    power: Power | None = None,
) -> Hardware:
    stated: Any = f"{speed / 1e9:.4g} GFLOP/s"
    forward, backward = map(fit.as_mapping, costs)
    return Hardware(name, source, stated, found, forward, backward, power)


def validation(checks: list[Check]) -> Validation:
    errors = [abs(check.error) for check in checks]
    sizes, flops = [c.batch_size for c in checks], [c.forward_flops for c in checks]
    return Validation(
        round(statistics.median(errors), 3),
        round(max(errors), 3),
        (min(sizes), max(sizes)),
        (min(flops), max(flops)),
    )


class _Bench:
    """Times models on one CPU or GPU."""

    def __init__(self, processor: ComputeDevice) -> None:
        self._processor, self._device = processor, processor.device

    def description(self) -> str:
        gpu = self._device.type == "cuda"
        chip = torch.cuda.get_device_name(self._device) if gpu else host.processor_name()
        return (
            f"splitbed calibrate on {chip}, {platform.system()}, PyTorch {torch.__version__}, "
            f"threads: {torch.get_num_threads()}"
        )

    def speed(self) -> float:
        return FLOPS / self._median(ReferenceWorkload(self._processor).run).item()

    def passes(self, case: Case) -> Iterator[tuple[Floats, float]]:
        """Operator counts and seconds for the case's forward pass, then for its backward pass."""
        model = case.model.to(self._device)
        x = torch.randn(case.shape, device=self._device, requires_grad=case.name != "stem")
        outputs, gradient = [], torch.randn_like(model(x))

        def forward() -> None:
            model.zero_grad()
            x.grad = None
            outputs.append(model(x))

        def backward() -> None:
            outputs.pop().backward(gradient)

        counts = np.zeros((2, *fit.SHAPE))
        for direction, work in enumerate((forward, backward)):
            with (counter := OperatorCounter(lambda: None)):
                work()
            counts[direction, direction] = fit.as_array(counter.counts[None])
        yield from zip(counts, self._median(forward, backward).tolist(), strict=True)

    def check(self, case: Case, hardware: Hardware) -> Check:
        model, samples = case.model, case.shape[0]
        x, y = torch.randn(case.shape), torch.arange(samples) % 10
        split_model = SplitModel(model, dict(model.named_children()), functional.cross_entropy)
        profile = Profiler(split_model, x, y).counted()
        costs = CostModel(Scenario(), profile, {}, hardware)
        work = costs.work(("forward", "backward", "update"), split_model.all_blocks, samples)

        model, x, y = model.to(self._device), x.to(self._device), y.to(self._device)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

        def step() -> None:
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(model(x), y))
            optimizer.step()

        flops = sum(block.forward_flops for block in profile.blocks)
        measured_s = self._median(step, min_s=4 * _MIN_S).item()
        return Check(case.name, samples, flops, measured_s, work / hardware.speed)

    def _median(self, *parts: Callable[[], object], min_s: float = _MIN_S) -> Floats:
        """The median seconds of each of `parts`, run in turn. The first repeat is a warm-up."""
        repeats: list[Floats] = []
        spent_s = 0.0
        while len(repeats) < 2 or spent_s < (_ENOUGH_S if len(repeats) <= _MIN_REPEATS else min_s):
            moments = [self._now()]
            for part in parts:
                part()
                moments.append(self._now())
            repeats.append(np.diff(moments))
            spent_s += moments[-1] - moments[0]
        median: Floats = np.median(repeats[1:], axis=0)
        return median

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()
