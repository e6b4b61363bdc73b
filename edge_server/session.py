"""An edge's half of one device's chain. What it computes is held here until the commit."""

import asyncio
from collections.abc import Sequence

from edge_server.shared_body import SharedBody
from splitcore.learning.split_model import Weights, without_state
from splitcore.learning.stage import LABELS, PORTION, Stage, Tensors
from splitcore.runtime.interrupt import Interrupt, Interrupted
from splitcore.seeds import model_seed
from splitcore.wire.framing import FrameStream
from splitcore.wire.rpc import ConnectionLost
from splitcore.wire.shaping import Shaper
from splitcore.wire.v1.steps_pb2 import DeviceSteps, Step
from splitcore.worker.node import Node
from splitcore.worker.runner import Runner


class EdgeSession:
    def __init__(
        self,
        edge: Node,
        step_list: DeviceSteps,
        shared: SharedBody | None,
        after: EdgeSession | None,
    ) -> None:
        """Where devices take turns, it starts from the result of the session that it is `after`."""
        self.step_list = step_list
        self._edge, self._shared, self._after = edge, shared, after
        self._start = edge.weights
        self._part = Stage(edge.split_model)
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
        weights = self._part.weights | self._from_device
        return without_state(weights) if self._edge.scheme.averages else weights

    def end(self) -> None:
        """Let go of the result, and hang up on the device, unless it may already be done."""
        if not self._runner.on_last_frame:
            self._dropped.fire()
        self._part = Stage(self._edge.split_model)
        self._start, self._from_device, self._shared, self._after = {}, {}, None, None

    async def prepare(self, step: Step) -> None:
        if (after := self._after) is not None:
            await after._done.wait()
            self._start, self._after = self._start | after.result(), None
        if step.action not in ("forward", "forward_backward") or step.micro_batch:
            return
        if step.local_step == 0:
            self._part.adopt(self._edge.split_model.select(self._start, step.blocks))
        elif self._shared is not None:
            body = await self._shared.before(step.local_step)
            self._part.adopt(self._edge.split_model.select(body, step.blocks))

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        step_list, scenario, part, shared = (
            self.step_list,
            self._edge.scenario,
            self._part,
            self._shared,
        )
        if step.action == "decode":
            trainable = self._edge.split_model.trainable
            self.weights_arrived(
                self._edge.codec_set.decode_update(tensors, self._start, trainable)
            )
            return {}, None
        address = (
            scenario.seed,
            step_list.device,
            step_list.round,
            step.local_step,
            step.micro_batch,
        )
        seed, loss = model_seed(*address), None
        if step.action == "forward":
            return part.forward(step.blocks, tensors, seed), None
        if step.action == "backward":
            gradients = part.backward(tensors)
        else:
            labels, portion = tensors.pop(LABELS), float(tensors.pop(PORTION, 1))
            gradients, loss = part.learn(step.blocks, tensors, labels, seed, portion)
        if step.micro_batch < self._last_micro_batch:
            return gradients, loss
        if shared is None:
            part.step(scenario.train, scenario.lr(step_list.round))
        else:
            shared.add_gradients(
                step_list.device, part.take_gradients(), part.weights, step_list.batch_size
            )
        return gradients, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        return self._edge.split_model.select(self._start, blocks)

    def weights_arrived(self, weights: Tensors) -> None:
        self._from_device |= weights
