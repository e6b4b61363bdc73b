"""An edge in one run. It holds a whole model, which changes only when a phase is committed.

The controller opens a phase, which starts one session for each device (session.py). It then commits
the phase: training by averaging (aggregation.py), and a block migration by merging.
"""

import math
from collections.abc import Sequence

from edge_server.aggregation import DeviceResults, cluster_mean, neighbourhood_mean
from edge_server.neighbours import Neighbours
from edge_server.session import EdgeSession
from edge_server.shared_body import SharedBody
from splitcore.learning.aggregation import WeightedTensors, drop_weight, weighted_mean, with_weight
from splitcore.runtime.process import compute
from splitcore.wire.rpc import ProtocolError
from splitcore.wire.v1.edge_pb2 import Aggregate, EdgeOrders, EdgeReport, Merge, Open
from splitcore.wire.v1.steps_pb2 import Measurement
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.worker.node import Node

_INLINE_BYTES = 32 * 2**20
"""On the virtual clock, averaging fewer bytes than this runs on the event loop."""


class Edge(Node):
    """An edge's state for one run: its model, its devices' sessions and its neighbours."""

    def __init__(self, configuration: Configuration, token: str) -> None:
        super().__init__(configuration)
        charged = self.scenario.emulation.charge_weights
        link_bps = self.scenario.edges.link if charged else math.inf
        delay_s = charged * self.scenario.edges.delay
        self.neighbours = Neighbours(token, link_bps, delay_s, self.processor)
        self._model_bytes = sum(tensor.nbytes for tensor in self.split_model.initial.values())
        self._phase = 0
        self._sessions: dict[int, EdgeSession] = {}
        self._shared_body: SharedBody | None = None

    async def handle(self, orders: EdgeOrders) -> EdgeReport:
        """Carry out one order of the controller."""
        exchanges: dict[int, Measurement] = {}
        if orders.phase < self._phase:
            raise ProtocolError(f"phase {orders.phase} is over")
        match orders.WhichOneof("order"):
            case "open":
                self._open(orders.phase, orders.open)
            case "merge":
                await self._merge(orders.merge)
            case "aggregate":
                exchanges = await self._aggregate(orders.phase, orders.aggregate)
        return EdgeReport(phase=orders.phase, exchanges=exchanges)

    def session(self, phase: int, device: int) -> EdgeSession:
        if phase != self._phase or device not in self._sessions:
            raise ProtocolError(f"device {device} is not expected in phase {phase}")
        return self._sessions[device]

    async def close(self) -> None:
        self._end_sessions([])
        await super().close()
        await self.neighbours.close()

    def _open(self, phase: int, order: Open) -> None:
        self._end_sessions([])
        self._phase, self._shared_body, last = phase, None, None
        self.neighbours.withdraw()
        if self.scheme.shared_body:
            self._shared_body = SharedBody(
                self,
                [step_list.device for step_list in order.step_lists],
                order.step_lists[0].round,
            )
        for step_list in sorted(order.step_lists, key=lambda step_list: step_list.device):
            previous = last if self.scheme.takes_turns else None
            last = EdgeSession(self, step_list, self._shared_body, previous)
            self._sessions[step_list.device] = last

    def _end_sessions(self, participants: Sequence[int]) -> DeviceResults:
        """Keep the participants' results, in the order of their ids, and drop all others."""
        sessions, self._sessions = self._sessions, {}
        results = {
            device: (sessions[device].result(), sessions[device].step_list.shard_size)
            for device in sorted(participants)
        }
        for session in sessions.values():
            session.end()
        return results

    async def _merge(self, order: Merge) -> None:
        """Commit a block migration. A block that moves here becomes the mean of all copies in
        use."""
        copies = [
            with_weight(*result) for result in self._end_sessions(order.participants).values()
        ]
        resident: WeightedTensors = {}
        for block, num_samples in order.resident_samples.items():
            resident |= with_weight(self.split_model.select(self.weights, [block]), num_samples)
        self.weights = self.weights | drop_weight(await compute(weighted_mean, [resident, *copies]))

    async def _aggregate(self, phase: int, order: Aggregate) -> dict[int, Measurement]:
        """Commit training: average the cluster, exchange means with the neighbours, average those.

        Returns the measurements of the exchange, by source edge.
        """
        copies = len(order.participants) + len(order.sources)
        inline = not order.time_scale and self._model_bytes * copies < _INLINE_BYTES
        results = self._end_sessions(order.participants)
        cluster = await compute(
            cluster_mean, results, self._shared_body, self.scheme.takes_turns, inline=inline
        )
        del results  # free the devices' copies before the neighbours' models arrive
        clusters, exchanges = await self.neighbours.exchange(
            phase, cluster, order.sources, order.time_scale, order.patience_s or None
        )
        clusters[self.index] = cluster
        means = [clusters[edge] for edge in sorted(clusters)]
        momentum = 0.0 if order.catching_up else self.scenario.train.server_momentum
        trainable = self.split_model.trainable
        self.weights = await compute(
            neighbourhood_mean, self.weights, means, momentum, trainable, inline=inline
        )
        return exchanges
