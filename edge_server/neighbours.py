"""The exchange between edges: each offers its cluster's mean, and fetches its neighbours'.

These links are paced in the process even where the kernel shapes the others. Pings then never queue
behind a model, so a frozen neighbour is noticed and a slow one is not mistaken for it.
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
    def __init__(
        self, token: str, link_bps: float, delay_s: float, processor: ComputeDevice
    ) -> None:
        self._token, self._processor = token, processor
        self._bytes_per_s, self._delay_s = link_bps / 8, delay_s
        self._links: dict[int, _Connection] = {}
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
        """What arrived, by source. A neighbour that has gone silent or hangs is left out."""
        async with self._offered:
            self._phase, self._offer, self._time_scale = phase, cluster, time_scale
            self._offered.notify_all()
        sources = dict(sources)
        replies = await asyncio.gather(
            *(self._fetch(source, place, patience_s) for source, place in sources.items())
        )
        arrived = {source: reply for source, reply in zip(sources, replies, strict=True) if reply}
        return {s: r[0] for s, r in arrived.items()}, {s: r[1] for s, r in arrived.items()}

    def withdraw(self) -> None:
        """Free the last offer. Every edge has finished an exchange before the next phase opens."""
        self._offer = None

    async def answer(self, link: FrameStream, phase: int) -> None:
        async with self._offered:
            await self._offered.wait_for(lambda: self._phase >= phase)
        if self._phase != phase or self._offer is None:
            raise ConnectionLost(f"phase {phase} is over")
        scale = self._time_scale
        shaper = Paced(self._bytes_per_s / scale) if scale else None
        header = Header(masses=[mass for _, mass in self._offer.values()])
        await send_tensors(link, drop_weight(self._offer), header, shaper)

    async def close(self) -> None:
        while self._links:
            _, connection = self._links.popitem()
            await connection.peer.close()

    async def _fetch(
        self, source: int, place: Endpoint, patience_s: float | None
    ) -> tuple[WeightedTensors, Measurement] | None:
        if source in self._links and self._links[source].incarnation != place.incarnation:
            await self._links.pop(source).peer.close()
        if source not in self._links:
            peer = Peer(place.address, self._token)
            link = FrameStream(peer.open(rpc.EDGE_LINKS, "Neighbour"))
            self._links[source] = _Connection(peer, link, place.incarnation)
        peer, link, _ = self._links[source]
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
            if len(header.masses) != len(tensors):
                raise MalformedFrame("it does not have a mass for each tensor")
        except ConnectionLost, TimeoutError:
            self._links.pop(source, None)
            await peer.close()
            return None
        await sleep_until(usable_at)
        if measured.bytes:  # the timeline adds the delay to a device's due time, but not to this
            measured.due_s += self._delay_s
        weighted = zip(tensors.values(), header.masses, strict=True)
        return dict(zip(tensors, weighted, strict=True)), measured
