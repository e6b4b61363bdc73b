"""The gRPC services EdgeServer (the controller's orders) and EdgeLinks (streams of tensors)."""

import asyncio
from weakref import WeakSet

from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream
from splitcore.wire.rpc import ProtocolError, Stream
from splitcore.wire.shaping import Shaper
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.worker.service import Options, WorkerService
lazy from edge_server.edge import Edge
lazy from edge_server.session import EdgeSession


class EdgeService(WorkerService["Edge"]):
    """An edge process. It serves one run after another, with a new `Edge` for each."""

    role = "edge"
    services = (rpc.EDGE_SERVER, rpc.EDGE_LINKS)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._begun: WeakSet[EdgeSession] = WeakSet()

    def build(self, configuration: Configuration) -> Edge:
        return Edge(configuration, self.token)

    async def work(self, stream: Stream) -> None:
        async with self.run() as edge:
            while True:
                await stream.write(await edge.handle(await stream.read()))

    async def device(self, stream: Stream) -> None:
        link = FrameStream(stream)
        shaper: Shaper | None = None
        try:
            while True:
                opening = await link.receive_header()
                session = self.node.session(opening.phase, opening.device)
                if session in self._begun:
                    raise ProtocolError(
                        f"device {opening.device} has already begun phase {opening.phase}"
                    )
                self._begun.add(session)
                if shaper is None and session.step_list.time_scale and not session.step_list.native:
                    shaper = await self.shaper(*stream.peer())
                await session.run(link, shaper)
                del session  # this stream may outlast the run, and must not keep it in memory
        finally:
            if shaper is not None:
                await asyncio.shield(shaper.close())

    async def neighbour(self, stream: Stream) -> None:
        link = FrameStream(stream)
        while True:
            request = await link.receive_header()
            await self.node.neighbours.answer(link, request.phase)
