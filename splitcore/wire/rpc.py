"""Serving and calling the services of proto/, bound straight from their descriptors.

Generated stubs would parse every Chunk and copy its bytes twice more. Here a Chunk passes through
gRPC as plain bytes, and framing.py encodes and decodes it by hand.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, MethodDescriptor, ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from splitcore.errors import SplitbedError, one_line
from splitcore.runtime.pauses import resumed_within
from splitcore.wire import auth, tls
from splitcore.wire.v1 import controller_pb2, device_pb2, edge_pb2, tensors_pb2, worker_pb2

CONTROLLER = controller_pb2.DESCRIPTOR.services_by_name["Controller"]
WORKER = worker_pb2.DESCRIPTOR.services_by_name["Worker"]
WEIGHTS = worker_pb2.DESCRIPTOR.services_by_name["Weights"]
DEVICE_AGENT = device_pb2.DESCRIPTOR.services_by_name["DeviceAgent"]
EDGE_SERVER = edge_pb2.DESCRIPTOR.services_by_name["EdgeServer"]
EDGE_LINKS = edge_pb2.DESCRIPTOR.services_by_name["EdgeLinks"]

SILENCE_S = 12
"""A watched peer that answers nothing, not even pings, is declared lost within this time."""

_NEVER_MS = 2**31 - 2
_COMMON_OPTIONS = {
    "grpc.max_receive_message_length": 256 * 2**20,
    # A fixed window. Tuning it takes pings, which cost CPU and stall a link's first transfers.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 16 * 2**20,
    "grpc.http2.max_frame_size": 4 * 2**20,
    # gRPC would hang up when an answer of its own waits a minute behind tensors on a slow link.
    "grpc.http2.ping_timeout_ms": _NEVER_MS,
    "grpc.http2.settings_timeout": _NEVER_MS,
}
_SERVER_OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.http2.max_ping_strikes": 0,
}
_CLIENT_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
}
_STALLED_CLIENT_MS = 300_000
"""How long a server beyond loopback keeps a client that takes none of its data, because it is
suspended or has vanished. gRPC's default is 20 s. On loopback a client cannot vanish unnoticed."""
_PING_OPTIONS = {
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": (SILENCE_S - 2) * 1000,
    "grpc.http2.ping_timeout_ms": (SILENCE_S - 2) * 1000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.client_idle_timeout_ms": _NEVER_MS,
}
_REFUSALS = grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAUTHENTICATED

log = logging.getLogger(__name__)


class ConnectionLost(Exception):
    """The other end is gone, or has ended the stream."""


class ProtocolError(ConnectionLost):
    """The peer sent something invalid. Only this stream ends; the service and the run continue."""


class Stream:
    """Either end of a call. A refusal from the other end is raised as a SplitbedError."""

    def __init__(
        self, call: Any, before_first_write: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._call, self._before_first_write = call, before_first_write

    async def read(self) -> Any:
        message = await _translate_errors(self._call.read())
        if message is grpc.aio.EOF:
            raise ConnectionLost("the stream ended")
        return message

    async def write(self, message: Any) -> None:
        if self._before_first_write is not None:
            await self._before_first_write()
            self._before_first_write = None
        await _translate_errors(self._call.write(message))

    def cancel(self) -> None:
        """End the call. For the calling end only."""
        self._call.cancel()

    def peer(self) -> tuple[str, int]:
        """The caller's host and port. For the serving end only."""
        address = self._call.peer().partition(":")[2].replace("%5B", "[").replace("%5D", "]")
        return split_address(address)


async def _translate_errors(step: Awaitable[Any]) -> Any:
    try:
        return await step
    except grpc.aio.AioRpcError as error:
        raise (SplitbedError if error.code() in _REFUSALS else ConnectionLost)(
            error.details()
        ) from None
    except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError) as error:
        raise ConnectionLost(str(error)) from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ConnectionLost("the connection was given up") from None  # gRPC cancelled the call


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise SplitbedError(f"{address!r} is not an address; write HOST:PORT")
    return host, int(port)


def _serializers(message: Descriptor) -> tuple[Any, Any]:
    if message is tensors_pb2.Chunk.DESCRIPTOR:
        return None, None
    cls = message_factory.GetMessageClass(message)
    return cls.SerializeToString, cls.FromString


class Peer:
    """A connection to one node.

    The pings that watch the node have a second connection to themselves. On the first they would
    wait behind its tensors, so a slow link would be taken for a dead one. gRPC would also close it
    when a ping timed out only because this process was suspended.
    """

    def __init__(self, address: str, token: str = "", *, watch: bool = True) -> None:
        """Pass `watch=False` to send no pings, if another connection already watches the node."""
        self.address, self.token = address, token
        self._watches = watch
        self._remote = not tls.is_loopback(split_address(address)[0])
        self._channel = self._connect({})
        self._watching: asyncio.Task[None] | None = None
        self._watched = asyncio.Event()

    async def greet(self, within_s: float, service: str = "") -> str:
        """Wait for the node to answer, and return its testbed id. Raises ConnectionLost if not."""
        try:
            metadata = await self._check(service, timeout=within_s, wait_for_ready=True)
        except ConnectionLost:
            try:  # only a call that does not wait is told why there is no connection
                metadata = await self._check(service, timeout=1)
            except ConnectionLost as error:
                raise ConnectionLost(tls.diagnosis(str(error))) from None
        if (theirs := metadata.get(auth.VERSION_KEY)) != auth.version():
            raise SplitbedError(auth.mismatch(auth.version(), theirs))
        return str(metadata[auth.TESTBED_KEY])

    async def answers(self, within_s: float, service: str = "") -> bool:
        """Whether the node answers in time. A pause of this process restarts the wait."""
        try:
            await self.greet(within_s, service)
        except ConnectionLost, SplitbedError:
            return resumed_within(within_s) and await self.answers(within_s, service)
        return True

    async def call(self, service: ServiceDescriptor, name: str, request: Any) -> Any:
        return await _translate_errors(self._start(service.methods_by_name[name], request))

    def open(self, service: ServiceDescriptor, name: str, request: Any = None) -> Stream:
        call, watched = self._start(service.methods_by_name[name], request), self._watched

        async def before_first_write() -> None:
            # gRPC loses a refusal's reason if a write fails on it, so wait for acceptance first.
            if auth.VERSION_KEY not in await _translate_errors(call.initial_metadata()):
                await _translate_errors(call.read())
            # On a slow link, the ping connection's handshake would be stuck behind the tensors.
            if self._watches and self._remote:
                await watched.wait()

        return Stream(call, before_first_write)

    async def close(self) -> None:
        if self._watching is not None:
            self._watching.cancel()
        self._watched.set()
        await self._channel.close(None)

    async def _check(self, service: str, **options: Any) -> Any:
        stub: Any = health_pb2_grpc.HealthStub(self._channel)
        await _translate_errors(
            call := stub.Check(health_pb2.HealthCheckRequest(service=service), **options)
        )
        return await call.trailing_metadata()

    def _connect(self, options: dict[str, int]) -> grpc.aio.Channel:
        return tls.channel(
            *split_address(self.address), _COMMON_OPTIONS | _CLIENT_OPTIONS | options
        )

    async def _watch(self) -> None:
        """Break every open call when the node stops answering pings. Later calls reconnect."""
        while await self._ping_until_silent() and resumed_within(SILENCE_S):
            pass  # the ping may have timed out in this process's own pause
        silent, self._channel, self._watching = self._channel, self._connect({}), None
        self._watched = asyncio.Event()
        await silent.close(None)

    async def _ping_until_silent(self) -> bool:
        """Returns whether the node could be reached at all."""
        async with self._connect(_PING_OPTIONS) as ping_channel:
            try:
                async with asyncio.timeout(SILENCE_S):
                    await ping_channel.channel_ready()
            except TimeoutError:
                return False
            finally:
                self._watched.set()
            await ping_channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
        return True

    def _start(self, method: MethodDescriptor, request: Any) -> Any:
        if self._watches and self._watching is None:
            self._watching = asyncio.create_task(self._watch())
        path = f"/{method.containing_service.full_name}/{method.name}"
        start = getattr(self._channel, _cardinality(method))(
            path, _serializers(method.input_type)[0], _serializers(method.output_type)[1]
        )
        metadata = [("authorization", f"Bearer {self.token}"), *auth.call_metadata()]
        return start(request, metadata=metadata)


def _cardinality(method: MethodDescriptor) -> str:
    ends = method.client_streaming, method.server_streaming
    return "_".join("stream" if streaming else "unary" for streaming in ends)


async def listen(
    address: str,
    token: str,
    services: Mapping[ServiceDescriptor, object],
    *,
    members_only: bool = False,
    ready: Callable[[], Awaitable[None]] | None = None,
) -> tuple[grpc.aio.Server, int]:
    """Serve each service from an object with its methods in lower case. Returns the port too.

    A method gets its request, unless requests are streamed, and a Stream, if responses are.
    With `members_only`, callers must belong to the testbed that this process has joined.
    A health check that names one of the services waits for `ready`.
    """
    host, port = split_address(address)
    on_loopback = tls.is_loopback(host)
    guard = auth.AuthInterceptor(token, on_loopback=on_loopback, members_only=members_only)
    options = _COMMON_OPTIONS | _SERVER_OPTIONS
    # gRPC also takes this for the sockets' TCP_USER_TIMEOUT.
    options["grpc.keepalive_timeout_ms"] = _NEVER_MS if on_loopback else _STALLED_CLIENT_MS
    server = grpc.aio.server(interceptors=[guard], options=list(options.items()))
    checks = auth.Health(ready)
    for service, implementation in services.items():
        handlers = {
            method.name: _handler(method, getattr(implementation, method.name.lower()))
            for method in service.methods
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        await checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [service.full_name for service in services]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    port = tls.bind(server, host, port)
    await server.start()
    return server, port


def _handler(method: MethodDescriptor, serve: Callable[..., Awaitable[Any]]) -> Any:
    async def handle(request: Any, context: Any) -> Any:
        arguments = [] if method.client_streaming else [request]
        if method.server_streaming:
            arguments.append(Stream(context))
        try:
            await _translate_errors(context.send_initial_metadata(auth.call_metadata()))
            return await serve(*arguments)
        except ConnectionLost as error:
            if isinstance(error, ProtocolError):
                log.warning("refused a call of %s: %s", method.full_name, error)
            await context.abort(grpc.StatusCode.ABORTED, str(error)[:2000])
        except Exception as error:
            if not isinstance(error, SplitbedError):
                log.exception("%s failed", method.full_name)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, one_line(error)[:2000])

    return getattr(grpc, f"{_cardinality(method)}_rpc_method_handler")(
        handle, _serializers(method.input_type)[1], _serializers(method.output_type)[0]
    )
