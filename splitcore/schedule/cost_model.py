"""The work of a computation, for the records, the simulated clock and the planners.

Work is measured in FLOPs of the reference workload, so `seconds = work / speed` on every node.
It has one of three sources:

`modelled`: the counted FLOPs, which is the papers' formula.

`measured`: the profile's seconds * the speed of the host that measured them.

`predicted`: a hardware file's seconds for the profile's operators * that hardware's speed.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from splitcore.arrays import Floats
from splitcore.config.hardware import Hardware, OperatorCost, OperatorKind
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.schedule.profile import CodecCost, OperatorCount, Profile
from splitcore.schedule.schemes import Blocks

Operation = Literal["forward", "backward", "accumulate", "update"]
"""`accumulate` adds a micro-batch's gradients to the sum, and `update` is the optimizer's step."""
_ACCUMULATE_PASSES = 3
"""Passes over memory to accumulate a gradient: two reads and one write."""


def coding_operation(name: str, tensor_kind: str, codec: str) -> str:
    """The key of "encode" or "decode" in a profile's timing."""
    return f"{name} {tensor_kind} {codec}"


def operator_seconds(
    counts: Mapping[OperatorKind, OperatorCount],
    costs: Mapping[OperatorKind, OperatorCost],
    samples: int,
) -> float:
    return sum(float(np.dot(count.at(samples), costs[kind])) for kind, count in counts.items())


class CostModel:
    """The work of a run's computations, on nodes with this hardware or with none."""

    def __init__(
        self,
        scenario: Scenario,
        profile: Profile,
        codec_costs: Mapping[str, CodecCost],
        hardware: Hardware | None,
    ) -> None:
        if hardware and any(block.forward_operators is None for block in profile.blocks):
            raise SplitbedError(
                f"hardware: {hardware.name} needs each block's operators, which this profile "
                "lacks; make it anew with `splitbed profile MODEL --json`"
            )
        self._train, self._profile, self._codec_costs = scenario.train, profile, codec_costs
        self._hardware = hardware
        measured = scenario.emulation.compute == "measured" and profile.has_times and not hardware
        self._timing = profile.timing if measured else None
        self._seconds = functools.cache(self._seconds_by_block)
        self.flops = functools.lru_cache(2**16)(self._flops)

    def _flops(self, operations: Sequence[Operation], blocks: Blocks) -> float:
        """The counted FLOPs for one sample."""
        return sum(
            getattr(self._profile.blocks[block - 1], f"{operation}_flops")
            for operation in operations
            if operation in ("forward", "backward")
            for block in blocks
        )

    def work(self, operations: Sequence[Operation], blocks: Blocks, samples: int) -> float:
        """The work, in FLOPs, of one step that does these operations on these blocks."""
        if self._hardware:
            speed, start_s = self._hardware.speed, 0.0
        elif self._timing:
            speed = self._timing.host_flops_per_s
            start_s = self._timing.backward_call_s * ("backward" in operations)
        else:
            return samples * self.flops(operations, blocks)
        rows = np.array(blocks, int) - 1
        seconds = sum(self._seconds(operation, samples)[rows].sum() for operation in operations)
        return float(speed * (start_s + seconds))

    def coding_work(
        self, name: str, tensor_kind: str, blocks: Blocks, samples: int, flops: float
    ) -> float:
        """The work to encode or decode these blocks' updates, or one block's output or gradient.

        If the profile has not timed this codec, the work is the `flops` that the codec states.
        """
        operation = coding_operation(name, tensor_kind, self._codec_costs[tensor_kind].name)
        if not self._timing or operation not in self._timing.seconds:
            return flops
        seconds = self._seconds(operation, samples)[np.array(blocks, int) - 1].sum()
        return float(self._timing.host_flops_per_s * seconds)

    def _seconds_by_block(self, operation: str, samples: int) -> Floats:
        blocks = self._profile.blocks
        passes = self._train.update_passes if operation == "update" else _ACCUMULATE_PASSES
        if not (hardware := self._hardware):
            if operation != "update":
                return self._profile.measured_seconds(operation, samples)
            if self._timing and self._train.update_operation in self._timing.seconds:
                return self._profile.measured_seconds(self._train.update_operation, samples)
            return passes / _ACCUMULATE_PASSES * self._seconds("accumulate", samples)
        if operation in ("forward", "backward"):
            costs = getattr(hardware, operation)
            counts = (getattr(block, f"{operation}_operators") or {} for block in blocks)
            return np.array([operator_seconds(each, costs, samples) for each in counts])
        per_byte = hardware.backward["elementwise"].per_byte
        return np.array([passes * block.trainable_bytes * per_byte for block in blocks])
