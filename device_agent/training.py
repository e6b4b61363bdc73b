"""A device's half of a chain. Samples are read here and go no further, nor do labels in a U."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splitcore.arrays import Ints
from splitcore.data.dataset import Samples
from splitcore.learning.clipping import clip_and_noise
from splitcore.learning.split_model import Weights, without_state
from splitcore.learning.stage import LABELS, PORTION, Stage, Tensors
from splitcore.seeds import batch_rows, model_seed
from splitcore.wire.v1.steps_pb2 import DeviceSteps, Step
from splitcore.worker.node import Node


class Shard(NamedTuple):
    """Rows of the training set, whose pages the devices of one host share."""

    samples: Samples
    rows: Ints


def own_blocks(step_list: DeviceSteps) -> set[int]:
    """Those that the device computes in it. A handover has none."""
    return {block for step in step_list.steps if step.resource == "device" for block in step.blocks}


class MicroBatch(NamedTuple):
    samples: Tensor
    labels: Tensor
    seed: int
    portion: float


class Training:
    def __init__(self, device: Node, shard: Shard, step_list: DeviceSteps) -> None:
        self._device, self._shard, self._step_list = device, shard, step_list
        self._part = Stage(device.split_model)
        self._own = own_blocks(step_list)
        self._count = 1 + max(step.micro_batch for step in step_list.steps)
        self._batch: list[MicroBatch] = []
        self._fetched: Weights = {}
        self._residuals: Weights = {}
        if device.scheme.private_parts:
            self._part.adopt(device.split_model.select(device.weights, self._own))

    def result(self) -> Weights:
        """What the device holds from now on. Training lets go of a private body."""
        if not self._device.scheme.private_parts:
            return self._device.weights | self._residuals
        return self._part.weights if self._own else self._device.weights | self._part.weights

    async def prepare(self, step: Step) -> None:
        pass

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        scenario, loss = self._device.scenario, None
        match step.stage, step.action:
            case "head", "forward":
                return self._head_forward(step), None
            case "tail", "forward_backward":
                _, labels, seed, portion = self._batch[step.micro_batch]
                gradients, loss = self._part.learn(step.blocks, tensors, labels, seed, portion)
                norm = (
                    clip := scenario.privacy.clip_gradients
                ) and clip / self._step_list.batch_size
                return clip_and_noise(gradients, norm, scenario.privacy.noise), loss
            case "head", "backward":
                self._part.backward(tensors)
            case "model", "forward_backward":
                samples, labels, seed, _ = self._next(step)
                _, loss = self._part.learn(step.blocks, {"": samples}, labels, seed)
            case _, "encode":
                return self._update(step.blocks), None
            case _:
                raise ValueError(f"a device has no step called {step.name!r}")
        if step.micro_batch == self._count - 1:
            self._part.step(scenario.train, scenario.lr(self._step_list.round))
        return {}, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        weights = device.split_model.select(device.weights | self._part.weights, blocks)
        return without_state(weights) if device.scheme.averages else weights

    def weights_arrived(self, weights: Tensors) -> None:
        if self._step_list.steps[-1].tensor_kind:
            self._fetched = weights
        self._part.adopt(weights)

    def _head_forward(self, step: Step) -> Tensors:
        samples, labels, seed, portion = self._next(step)
        privacy = self._device.scenario.privacy
        veil = partial(clip_and_noise, norm=privacy.clip_activations, noise=privacy.noise)
        activations = self._part.forward(step.blocks, {"": samples}, seed, veil)
        if not self._device.scheme.sends_labels:
            return activations
        beside = {PORTION: torch.tensor(portion, dtype=torch.float32)} if self._count > 1 else {}
        return activations | {LABELS: labels} | beside

    def _update(self, blocks: Sequence[int]) -> Tensors:
        device = self._device
        coded, self._residuals = device.codec_set.encode_update(
            self.weights_to_send(blocks),
            self._fetched,
            device.split_model.trainable,
            device.weights,
        )
        return coded

    def _next(self, step: Step) -> MicroBatch:
        if step.micro_batch == 0:
            step_list, (data, rows), split_model = (
                self._step_list,
                self._shard,
                self._device.split_model,
            )
            address = self._device.scenario.seed, step_list.device, step_list.round, step.local_step
            drawn = rows[batch_rows(*address, len(rows), step_list.batch_size)]
            seed = model_seed(*address)
            pieces = [
                split_model.batch(data, own, seed) for own in np.array_split(drawn, self._count)
            ]
            portions = split_model.portions([labels for _, labels in pieces])
            self._batch = [
                MicroBatch(*piece, model_seed(*address, index), portions[index])
                for index, piece in enumerate(pieces)
            ]
        return self._batch[step.micro_batch]
