"""An edge's half of one device's chain. What it computes is held here until the commit."""

from collections.abc import Sequence

from edge_server.shared_body import SharedBody
from splitcore.interrupt import Interrupt, Interrupted
from splitcore.learning.averaging import Weighed, weighed
from splitcore.learning.network import Weights
from splitcore.learning.part import Part, Tensors
from splitcore.seeds import model_seed
from splitcore.wire.link import Link
from splitcore.wire.rpc import Broken
from splitcore.wire.shaping import Shaper
from splitcore.wire.v1.steps_pb2 import Chain, Step, Timing
from splitcore.worker.node import Node
from splitcore.worker.runner import Runner


class Session:
    def __init__(self, edge: Node, chain: Chain, timing: Timing, shared: SharedBody | None) -> None:
        self.chain, self.timing = chain, timing
        self._dropped = Interrupt()
        self._runner = Runner(edge, "edge", self, chain.steps, timing)
        self._edge, self._shared = edge, shared
        self._part = Part(edge.network)
        self._from_device: Weights = {}

    async def run(self, link: Link, shaper: Shaper | None) -> None:
        try:
            async with self._dropped.allowed():
                await self._runner.run(link, shaper)
        except Interrupted:
            raise Broken("the round went on without this device") from None

    def end(self) -> None:
        """Hang up on a device that is still at work. One that may be done keeps its stream."""
        if not self._runner.on_last_frame:
            self._dropped.fire()

    def contribution(self) -> Weighed:
        return weighed(self._part.weights | self._from_device, self.chain.shard_size)

    async def prepare(self, step: Step) -> None:
        if step.name != "body_forward":
            return
        if step.local_step == 0:
            self._part.adopt(self._edge.network.select(self._edge.weights, step.blocks))
        elif self._shared is not None:
            body = await self._shared.before(step.local_step)
            self._part.adopt({name: body[name] for name in self._part.weights if name in body})

    def compute(self, step: Step, tensors: Tensors) -> Tensors:
        chain, scenario = self.chain, self._edge.scenario
        if step.name == "body_forward":
            seed = model_seed(scenario.seed, chain.device, chain.round, step.local_step)
            return self._part.forward(step.blocks, tensors, seed)
        gradients = self._part.backward(tensors)
        if self._shared is None:
            self._part.step(scenario.train)
        else:
            self._shared.hand_in(chain.device, self._part.take_gradients(), chain.batch_size)
        return gradients

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors:
        return self._edge.network.select(self._edge.weights, blocks)

    def weights_arrived(self, weights: Tensors) -> None:
        self._from_device |= weights
