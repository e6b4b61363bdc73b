"""One edge in one run. It keeps a whole model, and only a commit changes it."""

import math
from collections.abc import Sequence

from edge_server.neighbours import Neighbours
from edge_server.session import Session
from edge_server.shared_body import SharedBody
from splitcore.learning.averaging import Weighed, mean, unweighed, weighed
from splitcore.process import compute
from splitcore.wire.rpc import Broken
from splitcore.wire.v1.edge_pb2 import Aggregate, EdgeOrders, EdgeReport, Merge, Open
from splitcore.wire.v1.steps_pb2 import Measurement
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.worker.node import Node

_BRIEF_BYTES = 32 * 2**20


class Edge(Node):
    def __init__(self, configuration: Configuration, token: str) -> None:
        super().__init__(configuration)
        charged = self.scenario.emulation.charge_weights
        link_bps = self.scenario.edges.link if charged else math.inf
        self.neighbours = Neighbours(self.edge_addresses, token, link_bps)
        self._size = sum(tensor.nbytes for tensor in self.network.initial.values())
        self._phase = 0
        self._sessions: dict[int, Session] = {}
        self._shared: SharedBody | None = None

    async def obey(self, orders: EdgeOrders) -> EdgeReport:
        exchanges: dict[int, Measurement] = {}
        match orders.WhichOneof("order"):
            case "open":
                self._open(orders.phase, orders.open)
            case "merge":
                await self._merge(orders.merge)
            case "aggregate":
                exchanges = await self._aggregate(orders.phase, orders.aggregate)
        return EdgeReport(phase=orders.phase, exchanges=exchanges)

    def session(self, phase: int, device: int) -> Session:
        if phase != self._phase or device not in self._sessions:
            raise Broken(f"device {device} is not expected in phase {phase}")
        return self._sessions[device]

    async def close(self) -> None:
        self._end_sessions([])
        await super().close()
        await self.neighbours.close()

    def _open(self, phase: int, order: Open) -> None:
        self._end_sessions([])
        self._phase = phase
        if self.scheme.shared_body:
            self._shared = SharedBody(self, [chain.device for chain in order.chains])
        self._sessions = {
            chain.device: Session(self, chain, order.timing, self._shared) for chain in order.chains
        }

    def _end_sessions(self, participants: Sequence[int]) -> list[Session]:
        """Keep the participants' sessions, in the order of their ids, and drop all others."""
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            session.end()
        return [sessions[device] for device in sorted(participants)]

    async def _merge(self, order: Merge) -> None:
        """A block that moves to the edge becomes the mean of all the copies in use."""
        copies = [s.contribution() for s in self._end_sessions(order.participants)]
        resident: Weighed = {}
        for block, mass in order.resident_mass.items():
            resident |= weighed(self.network.select(self.weights, [block]), mass)
        self.weights = self.weights | unweighed(await compute(mean, [resident, *copies]))

    async def _aggregate(self, phase: int, order: Aggregate) -> dict[int, Measurement]:
        """The mean over the cluster (SD-HFSL's eq. 3), then over the neighbourhood (eq. 4)."""
        sessions = self._end_sessions(order.participants)
        brief = not order.time_scale and self._size * len(sessions) < _BRIEF_BYTES
        cluster = await compute(self._cluster_mean, sessions, brief=brief)
        clusters, exchanges = await self.neighbours.exchange(
            phase, cluster, order.sources, order.time_scale
        )
        clusters[self.index] = cluster
        merged = await compute(mean, [clusters[edge] for edge in sorted(clusters)], brief=brief)
        self.weights = self.weights | unweighed(merged)
        return exchanges

    def _cluster_mean(self, sessions: list[Session]) -> Weighed:
        copies = [session.contribution() for session in sessions]
        if self._shared is not None and sessions:
            body = self._shared.finish([session.chain.device for session in sessions])
            copies = [{n: (body.get(n, t), mass) for n, (t, mass) in c.items()} for c in copies]
        return mean(copies)
