"""The controller's end of the stream to the client, which starts a run and writes its folder."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from splitcore.errors import SplitbedError
from splitcore.runtime.interrupt import Interrupt
from splitcore.wire.file_chunks import pieces
from splitcore.wire.rpc import ConnectionLost, Stream
from splitcore.wire.v1.controller_pb2 import Event, Fault

_ANSWER_S = 120


class Client:
    """Sends events to the client, and receives its requests to stop and its answers to faults."""

    def __init__(self, stream: Stream, on_event: Callable[[Event], object]) -> None:
        self.stop = Interrupt()
        self._stream, self._on_event = stream, on_event
        self._faults_done: asyncio.Queue[str] = asyncio.Queue()

    async def listen(self) -> None:
        with suppress(ConnectionLost):
            while True:
                if (command := await self._stream.read()).HasField("stop"):
                    self.stop.fire()
                else:
                    self._faults_done.put_nowait(command.fault_done)

    async def send(self, event: Event) -> None:
        self._on_event(event)
        await self._stream.write(event)

    async def inject(self, fault: Fault) -> None:
        """Have the client apply the fault.

        There is no timeout here: the client has its own, and a suspended client is waited for while
        it stays connected.
        """
        await self.send(Event(fault=fault))
        if problem := await self._faults_done.get():
            raise SplitbedError(f"faults: {fault.kind} {fault.node}: {problem}")

    async def send_checkpoint(self, files: Mapping[str, bytes]) -> None:
        for piece in pieces(files.items()):
            await self.send(Event(checkpoint=piece))


async def receive_checkpoint(stream: Stream) -> dict[str, bytes]:
    parts: dict[str, list[bytes]] = {}
    try:
        while (piece := (await asyncio.wait_for(stream.read(), _ANSWER_S)).checkpoint).name:
            parts.setdefault(piece.name, []).append(piece.data)
    except TimeoutError:
        raise SplitbedError("the checkpoint stopped coming") from None
    return {name: b"".join(parts.pop(name)) for name in list(parts)}
