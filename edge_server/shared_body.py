"""One body shared by a cluster, updated with the batch-weighted mean of its devices' gradients.

The round's last optimizer step waits for the commit, which names the devices whose gradients count.
Earlier local steps need every device's gradient, so with several the cluster runs in lockstep.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence

from splitcore.learning.aggregation import WeightedTensors, drop_weight, weighted_mean, with_weight
from splitcore.learning.optimizer import optimizer_step
from splitcore.learning.split_model import Weights
from splitcore.runtime.process import compute
from splitcore.worker.node import Node


class SharedBody:
    """The shared body during one round: the gradients so far, and the weights that have changed."""

    def __init__(self, edge: Node, devices: Sequence[int], round_number: int) -> None:
        self._start_weights, self._train = edge.weights, edge.scenario.train
        self._lr = edge.scenario.lr(round_number)
        self._devices = sorted(devices)
        self._stepped: Weights = {}
        self._gradients: dict[int, WeightedTensors] = {}
        self._rewritable = edge.split_model.rewritable
        self._rewritten: dict[int, WeightedTensors] = {}
        self._arrivals: defaultdict[int, int] = defaultdict(int)
        self._ready: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    def add_gradients(
        self, device: int, gradients: Weights, weights: Weights, batch_size: int
    ) -> None:
        """`weights` are the body's after the device's passes, since a constraint may change
        them."""
        self._gradients[device] = with_weight(gradients, batch_size)
        rewritten = {name: weights[name] for name in self._rewritable & gradients.keys()}
        self._rewritten[device] = with_weight(rewritten, batch_size)

    async def weights_at(self, local_step: int) -> Weights:
        """Wait for the whole cluster to reach this local step. Returns the changed weights."""
        self._arrivals[local_step] += 1
        if self._arrivals[local_step] == len(self._devices):
            await compute(self.step, self._devices)
            self._ready[local_step].set()
        await self._ready[local_step].wait()
        return self._stepped

    def step(self, devices: Collection[int]) -> Weights:
        """Take an optimizer step on these devices' gradients. Returns the round's changed
        weights."""
        gradients = drop_weight(weighted_mean(self._gradients[device] for device in devices))
        rewritten = drop_weight(weighted_mean(self._rewritten[device] for device in devices))
        self._gradients, self._rewritten = {}, {}
        current = self._start_weights | self._stepped | rewritten
        self._stepped = self._stepped | optimizer_step(current, gradients, self._train, self._lr)
        return self._stepped
