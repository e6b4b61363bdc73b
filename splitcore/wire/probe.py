"""`python -m splitcore.wire.probe HOST:PORT` exits with 0 if that service says it is healthy."""

import sys
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        try:
            reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=5)
        except grpc.RpcError as error:
            sys.exit(error.details())
    sys.exit(reply.status != health_pb2.HealthCheckResponse.SERVING)
