"""The device's side of a step list: the head, the tail, and the weights that it exchanges.

Samples never leave the device. Labels leave only in schemes that are not U-shaped.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splitcore.arrays import Ints
from splitcore.data.dataset import Samples
from splitcore.learning.clipping import clip_and_noise
from splitcore.learning.split_model import Weights, without_optimizer_state
from splitcore.learning.stage import LABELS, LOSS_FRACTION, Stage, Tensors
from splitcore.seeds import batch_rows, model_seed
from splitcore.wire.v1.steps_pb2 import DeviceSteps, Step
from splitcore.worker.node import Node


class Shard(NamedTuple):
    """A device's rows of the training set. Devices on one host share the memory of `samples`."""

    samples: Samples
    rows: Ints


def own_blocks(step_list: DeviceSteps) -> set[int]:
    """The blocks that the device computes in this step list. Empty for a block migration."""
    return {block for step in step_list.steps if step.resource == "device" for block in step.blocks}


class MicroBatch(NamedTuple):
    """Part of a batch: its samples, its labels, and the seed for the model's random draws."""

    samples: Tensor
    labels: Tensor
    seed: int
    loss_fraction: float
    """This micro-batch's weight in the batch's loss."""


class DeviceExecutor:
    """The `StepExecutor` of a device, for one step list."""

    def __init__(self, device: Node, shard: Shard, step_list: DeviceSteps) -> None:
        self._device, self._shard, self._step_list = device, shard, step_list
        self._stage = Stage(device.split_model)
        self._own_blocks = own_blocks(step_list)
        self._micro_batch_count = 1 + max(step.micro_batch for step in step_list.steps)
        self._micro_batches: list[MicroBatch] = []
        self._fetched: Weights = {}
        self._residuals: Weights = {}
        if device.scheme.private_parts:
            self._stage.load_weights(device.split_model.select(device.weights, self._own_blocks))

    def result(self) -> Weights:
        """The device's weights if this phase commits.

        Under psl and u-psl it keeps only the blocks that it trained: its head, and any tail.
        """
        if not self._device.scheme.private_parts:
            return self._device.weights | self._residuals
        return (
            self._stage.weights if self._own_blocks else self._device.weights | self._stage.weights
        )

    async def prepare(self, step: Step) -> None:
        pass

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        scenario, loss = self._device.scenario, None
        match step.stage, step.action:
            case "head", "forward":
                return self._head_forward(step), None
            case "tail", "forward_backward":
                _, labels, seed, loss_fraction = self._micro_batches[step.micro_batch]
                gradients, loss = self._stage.forward_backward(
                    step.blocks, tensors, labels, seed, loss_fraction
                )
                clip = scenario.privacy.clip_gradients
                norm = clip and clip / self._step_list.batch_size
                return clip_and_noise(gradients, norm, scenario.privacy.noise), loss
            case "head", "backward":
                self._stage.backward(tensors)
            case "model", "forward_backward":
                samples, labels, seed, _ = self._micro_batch(step)
                _, loss = self._stage.forward_backward(step.blocks, {"": samples}, labels, seed)
            case _, "encode":
                return self._encode_update(step.blocks), None
            case _:
                raise ValueError(f"a device has no step called {step.name!r}")
        if step.micro_batch == self._micro_batch_count - 1:
            self._stage.step(scenario.train, scenario.lr(self._step_list.round))
        return {}, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        weights = device.split_model.select(device.weights | self._stage.weights, blocks)
        return without_optimizer_state(weights) if device.scheme.averages else weights

    def weights_arrived(self, weights: Tensors) -> None:
        if self._step_list.steps[-1].tensor_kind:
            self._fetched = weights
        self._stage.load_weights(weights)

    def _head_forward(self, step: Step) -> Tensors:
        samples, labels, seed, loss_fraction = self._micro_batch(step)
        privacy = self._device.scenario.privacy
        privatize = partial(clip_and_noise, norm=privacy.clip_activations, noise=privacy.noise)
        activations = self._stage.forward(step.blocks, {"": samples}, seed, privatize)
        if not self._device.scheme.sends_labels:
            return activations
        extra = (
            {LOSS_FRACTION: torch.tensor(loss_fraction, dtype=torch.float32)}
            if self._micro_batch_count > 1
            else {}
        )
        return activations | {LABELS: labels} | extra

    def _encode_update(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        encoded, self._residuals = device.codec_set.encode_update(
            self.weights_to_send(blocks),
            self._fetched,
            device.split_model.trainable,
            device.weights,
        )
        return encoded

    def _micro_batch(self, step: Step) -> MicroBatch:
        """The step's micro-batch. The first of each local step draws the whole batch and splits
        it."""
        if step.micro_batch == 0:
            step_list, split_model = self._step_list, self._device.split_model
            data, rows = self._shard
            address = self._device.scenario.seed, step_list.device, step_list.round, step.local_step
            drawn = rows[batch_rows(*address, len(rows), step_list.batch_size)]
            seed = model_seed(*address)
            pieces = [
                split_model.batch(data, micro_rows, seed)
                for micro_rows in np.array_split(drawn, self._micro_batch_count)
            ]
            portions = split_model.loss_fractions([labels for _, labels in pieces])
            self._micro_batches = [
                MicroBatch(*piece, model_seed(*address, index), portions[index])
                for index, piece in enumerate(pieces)
            ]
        return self._micro_batches[step.micro_batch]
