"""The edge's side of one device's step list: the body's passes, and the weights exchanged."""

import asyncio
from collections.abc import Sequence

from edge_server.shared_body import SharedBody
from splitcore.learning.split_model import Weights, without_optimizer_state
from splitcore.learning.stage import LABELS, LOSS_FRACTION, Stage, Tensors
from splitcore.runtime.interrupt import Interrupt, Interrupted
from splitcore.seeds import model_seed
from splitcore.wire.framing import FrameStream
from splitcore.wire.rpc import ConnectionLost
from splitcore.wire.shaping import Shaper
from splitcore.wire.v1.steps_pb2 import DeviceSteps, Step
from splitcore.worker.node import Node
from splitcore.worker.runner import Runner


class EdgeSession:
    """The `StepExecutor` of an edge, for one device in one phase. It holds the uncommitted
    result."""

    def __init__(
        self,
        edge: Node,
        step_list: DeviceSteps,
        shared_body: SharedBody | None,
        previous: EdgeSession | None,
    ) -> None:
        """If devices take turns, this session starts from the result of the `previous` one."""
        self.step_list = step_list
        self._edge, self._shared_body, self._previous = edge, shared_body, previous
        self._start_weights = edge.weights
        self._stage = Stage(edge.split_model)
        self._from_device: Weights = {}
        self._last_micro_batch = max(step.micro_batch for step in step_list.steps)
        self._runner = Runner(edge, "edge", self, step_list)
        self._dropped, self._done = Interrupt(), asyncio.Event()

    async def run(self, link: FrameStream, shaper: Shaper | None) -> None:
        try:
            async with self._dropped.allowed():
                await self._runner.run(link, shaper)
        except Interrupted:
            raise ConnectionLost("the round went on without this device") from None
        self._done.set()

    def result(self) -> Weights:
        weights = self._stage.weights | self._from_device
        return without_optimizer_state(weights) if self._edge.scheme.averages else weights

    def end(self) -> None:
        """Free the result and disconnect the device, unless it may already have its last frame."""
        if not self._runner.on_last_frame:
            self._dropped.fire()
        self._stage = Stage(self._edge.split_model)
        self._start_weights, self._from_device, self._shared_body, self._previous = (
            {},
            {},
            None,
            None,
        )

    async def prepare(self, step: Step) -> None:
        if (previous := self._previous) is not None:
            await previous._done.wait()
            self._start_weights, self._previous = self._start_weights | previous.result(), None
        if step.action not in ("forward", "forward_backward") or step.micro_batch:
            return
        if step.local_step == 0:
            self._stage.load_weights(
                self._edge.split_model.select(self._start_weights, step.blocks)
            )
        elif self._shared_body is not None:
            body = await self._shared_body.weights_at(step.local_step)
            self._stage.load_weights(self._edge.split_model.select(body, step.blocks))

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        step_list, scenario = self.step_list, self._edge.scenario
        stage, shared_body = self._stage, self._shared_body
        if step.action == "decode":
            trainable = self._edge.split_model.trainable
            self.weights_arrived(
                self._edge.codec_set.decode_update(tensors, self._start_weights, trainable)
            )
            return {}, None
        address = scenario.seed, step_list.device, step_list.round, step.local_step
        seed, loss = model_seed(*address, step.micro_batch), None
        if step.action == "forward":
            return stage.forward(step.blocks, tensors, seed), None
        if step.action == "backward":
            gradients = stage.backward(tensors)
        else:
            labels, loss_fraction = tensors.pop(LABELS), float(tensors.pop(LOSS_FRACTION, 1))
            gradients, loss = stage.forward_backward(
                step.blocks, tensors, labels, seed, loss_fraction
            )
        if step.micro_batch < self._last_micro_batch:
            return gradients, loss
        if shared_body is None:
            stage.step(scenario.train, scenario.lr(step_list.round))
        else:
            shared_body.add_gradients(
                step_list.device, stage.take_gradients(), stage.weights, step_list.batch_size
            )
        return gradients, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        return self._edge.split_model.select(self._start_weights, blocks)

    def weights_arrived(self, weights: Tensors) -> None:
        self._from_device |= weights
