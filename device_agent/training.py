"""A device's half of a chain. Samples and labels are read here, and go no further."""

from collections.abc import Sequence

from torch import Tensor

from splitcore.data.dataset import Samples
from splitcore.learning.part import Part, Tensors
from splitcore.seeds import batch_rows, model_seed
from splitcore.wire.v1.steps_pb2 import Chain, Step
from splitcore.worker.node import Node


class Training:
    def __init__(self, device: Node, shard: Samples, chain: Chain) -> None:
        self._device, self._shard, self._chain = device, shard, chain
        self.losses: list[float] = []
        self.part = Part(device.network)
        if device.scheme.private_parts:
            own = {b for step in chain.steps if step.resource == "device" for b in step.blocks}
            self.part.adopt(device.network.select(device.weights, own))

    async def prepare(self, step: Step) -> None:
        pass

    def compute(self, step: Step, tensors: Tensors) -> Tensors:
        match step.name:
            case "head_forward":
                samples = self._next_batch(step)
                return self.part.forward(step.blocks, {"": samples}, self._seed)
            case "tail":
                return self._learn(step, tensors)
            case "head_backward":
                self.part.backward(tensors)
            case "whole_model":
                self._learn(step, {"": self._next_batch(step)})
            case _:
                raise ValueError(f"a device has no step called {step.name!r}")
        self.part.step(self._device.scenario.train)
        return {}

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        return device.network.select(device.weights | self.part.weights, blocks)

    def weights_arrived(self, weights: Tensors) -> None:
        self.part.adopt(weights)

    def _next_batch(self, step: Step) -> Tensor:
        chain = self._chain
        address = self._device.scenario.seed, chain.device, chain.round, step.local_step
        rows = batch_rows(*address, len(self._shard), chain.batch_size)
        samples, self._labels = self._device.network.batch(self._shard, rows)
        self._seed = model_seed(*address)
        return samples

    def _learn(self, step: Step, inputs: Tensors) -> Tensors:
        loss, gradients = self.part.learn(step.blocks, inputs, self._labels, self._seed)
        self.losses.append(loss)
        return gradients
