"""A device's half of a chain. Samples are read here and go no further, nor do labels in a U."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from splitcore.arrays import Ints
from splitcore.data.dataset import Samples
from splitcore.learning.network import Weights, without_state
from splitcore.learning.part import LABELS, Part, Tensors
from splitcore.seeds import batch_rows, model_seed
from splitcore.wire.v1.steps_pb2 import Chain, Step
from splitcore.worker.node import Node


class Shard(NamedTuple):
    """Rows of the training set, whose pages the devices of one host share."""

    samples: Samples
    rows: Ints


def own_blocks(chain: Chain) -> set[int]:
    """Those that the device computes in it. A handover has none."""
    return {block for step in chain.steps if step.resource == "device" for block in step.blocks}


class Training:
    def __init__(self, device: Node, shard: Shard, chain: Chain) -> None:
        self._device, self._shard, self._chain = device, shard, chain
        self._part = Part(device.network)
        self._own = own_blocks(chain)
        if device.scheme.private_parts:
            self._part.adopt(device.network.select(device.weights, self._own))

    def result(self) -> Weights:
        """What a device with private parts holds from now on. Training lets go of the body."""
        return self._part.weights if self._own else self._device.weights | self._part.weights

    async def prepare(self, step: Step) -> None:
        pass

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        scenario, loss = self._device.scenario, None
        match step.name:
            case "head_forward":
                samples = self._next_batch(step)
                activations = self._part.forward(step.blocks, {"": samples}, self._seed)
                if self._device.scheme.sends_labels:
                    return activations | {LABELS: self._labels}, None
                return activations, None
            case "tail":
                return self._part.learn(step.blocks, tensors, self._labels, self._seed)
            case "head_backward":
                self._part.backward(tensors)
            case "whole_model":
                samples = self._next_batch(step)
                _, loss = self._part.learn(step.blocks, {"": samples}, self._labels, self._seed)
            case _:
                raise ValueError(f"a device has no step called {step.name!r}")
        self._part.step(scenario.train, scenario.lr(self._chain.round))
        return {}, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        weights = device.network.select(device.weights | self._part.weights, blocks)
        return without_state(weights) if device.scheme.averages else weights

    def weights_arrived(self, weights: Tensors) -> None:
        self._part.adopt(weights)

    def _next_batch(self, step: Step) -> Tensor:
        chain, (data, rows) = self._chain, self._shard
        address = self._device.scenario.seed, chain.device, chain.round, step.local_step
        drawn = rows[batch_rows(*address, len(rows), chain.batch_size)]
        samples, self._labels = self._device.network.batch(data, drawn)
        self._seed = model_seed(*address)
        return samples
