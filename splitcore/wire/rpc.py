"""Serving and calling the services of proto/, bound straight from their descriptors.

Generated stubs would parse every Chunk and copy its bytes twice more. Here a Chunk passes through
gRPC as plain bytes, and `link` does the little protobuf there is to do.
"""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, MethodDescriptor, ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from splitcore.errors import SplitbedError, one_line
from splitcore.wire.v1 import controller_pb2, device_pb2, edge_pb2, tensors_pb2, worker_pb2

CONTROLLER = controller_pb2.DESCRIPTOR.services_by_name["Controller"]
WORKER = worker_pb2.DESCRIPTOR.services_by_name["Worker"]
WEIGHTS = worker_pb2.DESCRIPTOR.services_by_name["Weights"]
DEVICE_AGENT = device_pb2.DESCRIPTOR.services_by_name["DeviceAgent"]
EDGE_SERVER = edge_pb2.DESCRIPTOR.services_by_name["EdgeServer"]
EDGE_LINKS = edge_pb2.DESCRIPTOR.services_by_name["EdgeLinks"]

SILENCE_S = 12
"""A watched peer that says nothing, not even to pings, is given up within this time."""

_EVERYWHERE = {"grpc.max_receive_message_length": 256 * 2**20}
_SERVER = {
    "grpc.so_reuseport": 0,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.http2.max_ping_strikes": 0,
}
_CLIENT = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
}
_WATCHFUL = {
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": (SILENCE_S - 2) * 1000,
    "grpc.http2.ping_timeout_ms": (SILENCE_S - 2) * 1000,
    "grpc.http2.max_pings_without_data": 0,
}
_REFUSALS = grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAUTHENTICATED

log = logging.getLogger(__name__)


class Broken(Exception):
    """The other end is gone, or has ended the stream."""


class Stream:
    """Either end of a call. A refusal from the other end is raised as a SplitbedError."""

    def __init__(self, call: Any) -> None:
        self._call = call

    async def read(self) -> Any:
        try:
            message = await self._call.read()
        except (grpc.RpcError, grpc.aio.BaseError) as error:
            raise _translated(error) from None
        if message is grpc.aio.EOF:
            raise Broken("the stream ended")
        return message

    async def write(self, message: Any) -> None:
        try:
            await self._call.write(message)
        except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError) as error:
            raise _translated(error) from None

    def cancel(self) -> None:
        """Hang up. For the calling end only."""
        self._call.cancel()

    def peer(self) -> tuple[str, int]:
        """The caller's host and port. For the serving end only."""
        address = self._call.peer().partition(":")[2].replace("%5B", "[").replace("%5D", "]")
        return split_address(address)


def _translated(error: Exception) -> Exception:
    if not isinstance(error, grpc.aio.AioRpcError):
        return Broken(str(error))
    return (SplitbedError if error.code() in _REFUSALS else Broken)(error.details())


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise SplitbedError(f"{address!r} is not an address; write HOST:PORT")
    return host, int(port)


def _codec(message: Descriptor) -> tuple[Any, Any]:
    if message is tensors_pb2.Chunk.DESCRIPTOR:
        return None, None
    cls = message_factory.GetMessageClass(message)
    return cls.SerializeToString, cls.FromString


class Peer:
    """A connection to one node."""

    def __init__(self, address: str, token: str = "", *, watch: bool = True) -> None:
        """Do not `watch` over a kernel-shaped link: pings would queue behind its tensors."""
        split_address(address)
        self.address, self.token = address, token
        options = _EVERYWHERE | _CLIENT | (_WATCHFUL if watch else {})
        self._channel = grpc.aio.insecure_channel(address, list(options.items()))

    async def answers(self, within_s: float) -> bool:
        stub: Any = health_pb2_grpc.HealthStub(self._channel)
        try:
            await stub.Check(health_pb2.HealthCheckRequest(), timeout=within_s, wait_for_ready=True)
        except grpc.RpcError:
            return False
        return True

    async def call(self, service: ServiceDescriptor, name: str, request: Any) -> Any:
        try:
            return await self._start(service.methods_by_name[name], request)
        except grpc.RpcError as error:
            raise _translated(error) from None

    def open(self, service: ServiceDescriptor, name: str, request: Any = None) -> Stream:
        return Stream(self._start(service.methods_by_name[name], request))

    async def close(self) -> None:
        await self._channel.close(None)

    def _start(self, method: MethodDescriptor, request: Any) -> Any:
        path = f"/{method.containing_service.full_name}/{method.name}"
        start = getattr(self._channel, _cardinality(method))(
            path, _codec(method.input_type)[0], _codec(method.output_type)[1]
        )
        return start(request, metadata=[("authorization", f"Bearer {self.token}")])


def _cardinality(method: MethodDescriptor) -> str:
    ends = method.client_streaming, method.server_streaming
    return "_".join("stream" if streaming else "unary" for streaming in ends)


async def listen(
    address: str, token: str, services: Mapping[ServiceDescriptor, object]
) -> tuple[grpc.aio.Server, int]:
    """Serve each service from an object with its methods in lower case. Returns the port too.

    A method is given its request, unless that is a stream, and the Stream, if there is any.
    """
    split_address(address)
    server = grpc.aio.server(options=list((_EVERYWHERE | _SERVER).items()))
    checks = health.aio.HealthServicer()
    for service, servant in services.items():
        handlers = {
            method.name: _handler(method, getattr(servant, method.name.lower()), token)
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
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise SplitbedError(
            f"cannot listen on {address}: the port is busy, or the host is not this machine; "
            "choose another with --listen"
        ) from None
    await server.start()
    return server, port


def _handler(method: MethodDescriptor, serve: Callable[..., Awaitable[Any]], token: str) -> Any:
    expected = f"Bearer {token}".encode()

    async def handle(request: Any, context: Any) -> Any:
        offered = dict(context.invocation_metadata()).get("authorization", "")
        if not hmac.compare_digest(offered.encode(), expected):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, _WRONG_TOKEN)
        arguments = [] if method.client_streaming else [request]
        if method.server_streaming:
            arguments.append(Stream(context))
        try:
            return await serve(*arguments)
        except Broken:
            return None
        except Exception as error:
            if not isinstance(error, SplitbedError):
                log.exception("%s failed", method.full_name)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, one_line(error)[:2000])

    return getattr(grpc, f"{_cardinality(method)}_rpc_method_handler")(
        handle, _codec(method.input_type)[1], _codec(method.output_type)[0]
    )


_WRONG_TOKEN = "the testbed refused our token; set SPLITBED_TOKEN to the one that it uses"
