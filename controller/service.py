"""The Controller service: workers join it, and clients give it one run at a time."""

import asyncio
import logging
from collections.abc import Callable

from controller.checkpoint.checkpoint import Checkpoint
from controller.membership.members import Membership
from controller.run.client_stream import Client, receive_checkpoint
from controller.run.event_log import EventLog
from controller.run.run import RunExecution
from controller.run.setup import RunSetup
from splitcore.errors import SplitbedError
from splitcore.runtime.interrupt import Interrupted
from splitcore.wire import rpc
from splitcore.wire.rpc import Stream
from splitcore.wire.token import find_token
from splitcore.wire.v1.controller_pb2 import Ended, Event, Member, Recent, Seen, Welcome

QUEUE_S = 600
"""How long a client waits for another client's run to end."""
SHORTEST_PAUSE_S = 0.5
"""The controller notices shorter pauses than a worker, to keep them out of emulated time."""

log = logging.getLogger(__name__)


class ControllerService:
    """The gRPC handlers of `Controller` in controller.proto."""

    def __init__(self, token: str) -> None:
        self._membership = Membership(token)
        self._running = asyncio.Lock()
        self._event_log = EventLog()

    async def join(self, member: Member, stream: Stream) -> None:
        if member.address.startswith(":"):
            member.address = stream.peer()[0] + member.address
        with self._membership.register(member):
            await stream.write(Welcome())
            await asyncio.Future()  # until the worker goes, and gRPC cancels this call

    async def run(self, stream: Stream) -> None:
        start = (await stream.read()).start
        files = await receive_checkpoint(stream) if start.resume else None
        # A local testbed needs no event log: its one client gets every event.
        client = Client(
            stream, (lambda _: None) if start.exact_node_counts else self._event_log.add
        )
        setup = RunSetup(
            start, Checkpoint.from_files(files) if files else None, self._membership, client
        )
        listening = asyncio.create_task(client.listen())
        try:
            async with client.stop.allowed():
                await self._wait_for_testbed(stream)
            try:
                await RunExecution(setup, client).execute()
            finally:
                self._event_log.add(Event(ended=Ended(status="interrupted")))  # no-op after an end
                self._running.release()
        except Interrupted:
            await stream.write(Event(ended=Ended(status="interrupted")))
        finally:
            listening.cancel()

    async def watch(self, seen: Seen) -> Recent:
        return self._event_log.since(seen)

    async def _wait_for_testbed(self, stream: Stream) -> None:
        if self._running.locked():
            await stream.write(Event(notice="waiting for the testbed to finish another run"))
        try:
            await asyncio.wait_for(self._running.acquire(), QUEUE_S)
        except TimeoutError:
            raise SplitbedError(
                f"the testbed is still busy with another run after {QUEUE_S // 60} minutes"
            ) from None


async def serve(address: str, announce: Callable[[int], object] = lambda port: None) -> None:
    token = find_token()
    server, port = await rpc.listen(address, token, {rpc.CONTROLLER: ControllerService(token)})
    log.info("controller listening on %s:%d", rpc.split_address(address)[0], port)
    announce(port)
    try:
        await asyncio.Future()
    finally:
        await server.stop(None)
