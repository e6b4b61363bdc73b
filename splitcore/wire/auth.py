"""The metadata that every call carries, and the check on it before any request is read.

The token authenticates the caller. The version rejects a node that would read the same bytes
differently. The testbed id, which each controller draws at start-up, stops other holders of the
token from disturbing a worker by accident.
"""

import functools
import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable, Mapping
from importlib import metadata
from typing import Any

import grpc
from grpc_health.v1 import health

from splitcore.wire.v1 import (
    controller_pb2,
    device_pb2,
    edge_pb2,
    steps_pb2,
    tensors_pb2,
    worker_pb2,
)

VERSION_KEY, TESTBED_KEY = "splitbed-version", "splitbed-testbed"

_PROTO_MODULES = controller_pb2, device_pb2, edge_pb2, steps_pb2, tensors_pb2, worker_pb2
_PROBE = f"/{health.SERVICE_NAME}/Check"
_WRONG_TOKEN = "the testbed refused our token; set SPLITBED_TOKEN to the one that it uses"
_WRONG_TESTBED = "this worker answers only the controller that it has joined, and its other workers"

_testbed_id = secrets.token_hex(8)


def set_testbed_id(testbed: str) -> None:
    """Make this process a member of the testbed with this id."""
    global _testbed_id
    _testbed_id = testbed


@functools.cache
def version() -> str:
    """The release and a digest of proto/, which tells builds between two releases apart."""
    contract = b"".join(module.DESCRIPTOR.serialized_pb for module in _PROTO_MODULES)
    return f"{metadata.version('splitbed')}+{hashlib.sha256(contract).hexdigest()[:8]}"


def call_metadata() -> list[tuple[str, str]]:
    return [(VERSION_KEY, version()), (TESTBED_KEY, _testbed_id)]


def mismatch(caller: str | None, called: str | None) -> str:
    """The error message for a call between different versions."""
    ours, theirs = (
        f"{release:.40}" if release else "an older version" for release in (caller, called)
    )
    return f"versions of splitbed differ: {ours} is calling {theirs}; install the same everywhere"


class Health(health.aio.HealthServicer):
    """The standard gRPC health service. Its answer also carries the version and the testbed id."""

    def __init__(self, ready: Callable[[], Awaitable[None]] | None) -> None:
        """A check that names a service is answered only after `ready` has returned."""
        super().__init__()
        self._ready = ready

    async def Check(self, request: Any, context: Any) -> Any:
        if request.service and self._ready is not None:
            await self._ready()
        context.set_trailing_metadata(call_metadata())
        return await super().Check(request, context)


class AuthInterceptor(grpc.aio.ServerInterceptor):
    """Refuses calls with a wrong token or version, or, if `members_only`, a wrong testbed id.

    Health checks need no token. On loopback, neither does the rest of health and reflection.
    """

    def __init__(self, token: str, *, on_loopback: bool, members_only: bool) -> None:
        self._expected = f"Bearer {token}".encode()
        self._on_loopback, self._members_only = on_loopback, members_only

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        received = dict(handler_call_details.invocation_metadata)
        if not (refusal := self._refusal(handler_call_details.method, received)):
            return await continuation(handler_call_details)

        async def refuse(requests: Any, context: Any) -> None:
            await context.abort(*refusal)

        return grpc.stream_stream_rpc_method_handler(refuse)

    def _refusal(
        self, method: str, received: Mapping[str, str]
    ) -> tuple[grpc.StatusCode, str] | None:
        standard = method.startswith(("/grpc.health.", "/grpc.reflection."))
        if method == _PROBE or (standard and self._on_loopback):
            return None
        if not hmac.compare_digest(received.get("authorization", "").encode(), self._expected):
            return grpc.StatusCode.UNAUTHENTICATED, _WRONG_TOKEN
        if standard:
            return None
        if received.get(VERSION_KEY) != version():
            return grpc.StatusCode.FAILED_PRECONDITION, mismatch(
                received.get(VERSION_KEY), version()
            )
        if self._members_only and received.get(TESTBED_KEY) != _testbed_id:
            return grpc.StatusCode.ABORTED, _WRONG_TESTBED
        return None
