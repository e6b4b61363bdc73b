"""The exchange between edges: each offers its cluster's mean, and fetches its neighbours' means.

aggregation.py averages what arrives. These links are paced in the process even where the kernel
shapes the others. Pings then never queue behind a model, so a frozen neighbour is noticed and a
slow one is not mistaken for a frozen one.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from splitcore.learning.aggregation import WeightedTensors, drop_weight
from splitcore.learning.compute_device import ComputeDevice
from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream, MalformedFrame
from splitcore.wire.rpc import ConnectionLost, Peer
from splitcore.wire.shaping import Paced, sleep_until
from splitcore.wire.tensors import send_tensors
from splitcore.wire.v1.steps_pb2 import Endpoint, Measurement
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.worker.transfer import receive_transfer


class _Connection(NamedTuple):
    peer: Peer
    link: FrameStream
    incarnation: int


class Neighbours:
    """One edge's links to other edges, each with rate `link_bps` and one-way delay `delay_s`."""

    def __init__(
        self, token: str, link_bps: float, delay_s: float, processor: ComputeDevice
    ) -> None:
        self._token, self._processor = token, processor
        self._bytes_per_s, self._delay_s = link_bps / 8, delay_s
        self._connections: dict[int, _Connection] = {}
        self._offered = asyncio.Condition()
        self._phase, self._time_scale = 0, 0.0
        self._offer: WeightedTensors | None = None

    async def exchange(
        self,
        phase: int,
        cluster: WeightedTensors,
        sources: Mapping[int, Endpoint],
        time_scale: float,
        patience_s: float | None,
    ) -> tuple[dict[int, WeightedTensors], dict[int, Measurement]]:
        """Offer `cluster` and fetch the sources' means. Returns means and measurements by source.

        A source is left out if it is unreachable or takes over `patience_s` wall seconds.
        """
        async with self._offered:
            self._phase, self._offer, self._time_scale = phase, cluster, time_scale
            self._offered.notify_all()
        sources = dict(sources)
        replies = await asyncio.gather(
            *(self._fetch(source, endpoint, patience_s) for source, endpoint in sources.items())
        )
        arrived = {source: reply for source, reply in zip(sources, replies, strict=True) if reply}
        return {s: r[0] for s, r in arrived.items()}, {s: r[1] for s, r in arrived.items()}

    def withdraw(self) -> None:
        """Free the last offer. Every edge has finished an exchange before the next phase opens."""
        self._offer = None

    async def answer(self, link: FrameStream, phase: int) -> None:
        """Send this edge's cluster mean for `phase` to a neighbour, once it has been computed."""
        async with self._offered:
            await self._offered.wait_for(lambda: self._phase >= phase)
        if self._phase != phase or self._offer is None:
            raise ConnectionLost(f"phase {phase} is over")
        scale = self._time_scale
        shaper = Paced(self._bytes_per_s / scale) if scale else None
        header = Header(num_samples=[count for _, count in self._offer.values()])
        await send_tensors(link, drop_weight(self._offer), header, shaper)

    async def close(self) -> None:
        while self._connections:
            _, connection = self._connections.popitem()
            await connection.peer.close()

    async def _fetch(
        self, source: int, endpoint: Endpoint, patience_s: float | None
    ) -> tuple[WeightedTensors, Measurement] | None:
        if (
            source in self._connections
            and self._connections[source].incarnation != endpoint.incarnation
        ):
            await self._connections.pop(source).peer.close()
        if source not in self._connections:
            peer = Peer(endpoint.address, self._token)
            link = FrameStream(peer.open(rpc.EDGE_LINKS, "Neighbour"))
            self._connections[source] = _Connection(peer, link, endpoint.incarnation)
        peer, link, _ = self._connections[source]
        try:
            async with asyncio.timeout(patience_s):
                await link.send(Header(phase=self._phase))
                header = await link.receive_header()
                tensors, measured, usable_at = await receive_transfer(
                    link,
                    header,
                    self._processor,
                    bytes_per_s=self._bytes_per_s,
                    delay_s=self._delay_s,
                    time_scale=self._time_scale,
                )
            if len(header.num_samples) != len(tensors):
                raise MalformedFrame("it does not have a sample count for each tensor")
        except ConnectionLost, TimeoutError:
            self._connections.pop(source, None)
            await peer.close()
            return None
        await sleep_until(usable_at)
        if measured.bytes:  # the timeline adds the delay to a device's due time, but not to this
            measured.due_s += self._delay_s
        weighted = zip(tensors.values(), header.num_samples, strict=True)
        return dict(zip(tensors, weighted, strict=True)), measured
