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
from splitcore.wire.v1.steps_pb2 import Chain, Step
from splitcore.worker.node import Node
from splitcore.worker.runner import Runner


class EdgeSession:
    def __init__(
        self,
        edge: Node,
        chain: Chain,
        shared: SharedBody | None,
        after: EdgeSession | None,
    ) -> None:
        """Where devices take turns, it starts from the result of the session that it is `after`."""
        self.chain = chain
        self._edge, self._shared, self._after = edge, shared, after
        self._start = edge.weights
        self._part = Stage(edge.split_model)
        self._from_device: Weights = {}
        self._last_micro_batch = max(step.micro_batch for step in chain.steps)
        self._runner = Runner(edge, "edge", self, chain)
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
        if step.name not in ("body_forward", "body_and_loss") or step.micro_batch:
            return
        if step.local_step == 0:
            self._part.adopt(self._edge.split_model.select(self._start, step.blocks))
        elif self._shared is not None:
            body = await self._shared.before(step.local_step)
            self._part.adopt(self._edge.split_model.select(body, step.blocks))

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        chain, scenario, part, shared = self.chain, self._edge.scenario, self._part, self._shared
        if step.name == "decode":
            trainable = self._edge.split_model.trainable
            self.weights_arrived(
                self._edge.codec_set.decode_update(tensors, self._start, trainable)
            )
            return {}, None
        address = scenario.seed, chain.device, chain.round, step.local_step, step.micro_batch
        seed, loss = model_seed(*address), None
        if step.name == "body_forward":
            return part.forward(step.blocks, tensors, seed), None
        if step.name == "body_backward":
            gradients = part.backward(tensors)
        else:
            labels, portion = tensors.pop(LABELS), float(tensors.pop(PORTION, 1))
            gradients, loss = part.learn(step.blocks, tensors, labels, seed, portion)
        if step.micro_batch < self._last_micro_batch:
            return gradients, loss
        if shared is None:
            part.step(scenario.train, scenario.lr(chain.round))
        else:
            shared.add_gradients(
                chain.device, part.take_gradients(), part.weights, chain.batch_size
            )
        return gradients, loss

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        return self._edge.split_model.select(self._start, blocks)

    def weights_arrived(self, weights: Tensors) -> None:
        self._from_device |= weights
