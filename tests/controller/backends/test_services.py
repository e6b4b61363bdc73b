import asyncio
import os
import subprocess
import sys
from unittest import mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness import Run, cli, run, write
from splitcore.errors import SplitbedError
from splitcore.wire.rpc import CONTROLLER, Peer
from splitcore.wire.v1.controller_pb2 import Member


def connect(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def test_each_service_answers_health_checks_and_reflection(standing, live):
    nodes = live(rounds=1).nodes
    addresses = {
        "splitbed.v1.Controller": standing.address,
        "splitbed.v1.EdgeServer": nodes["edge-0"]["address"],
        "splitbed.v1.DeviceAgent": nodes["device-0"]["address"],
    }
    for service, address in addresses.items():
        with connect(address) as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=10)
            assert reply.status == health_pb2.HealthCheckResponse.SERVING
            described = ProtoReflectionDescriptorDatabase(channel)
            assert service in described.get_services()
            assert described.FindFileContainingSymbol(service).package == "splitbed.v1"
    assert len({node["pid"] for node in nodes.values()}) == 7


def test_a_client_with_the_wrong_token_is_refused(standing, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITBED_TOKEN", "guess")
    with pytest.raises(SplitbedError, match="refused our token"):
        run(tmp_path, standing.address)


def test_a_worker_loads_nothing_for_a_caller_without_the_token(live):
    with connect(live(rounds=1).nodes["device-0"]["address"]) as channel:
        configure = channel.unary_unary("/splitbed.v1.Worker/Configure")
        with pytest.raises(grpc.RpcError) as refusal:
            configure(b"", timeout=10)
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("module", ["controller", "edge_server", "device_agent"])
def test_a_busy_port_is_reported_in_one_line(standing, live, module, monkeypatch):
    live(rounds=1)
    monkeypatch.setenv("SPLITBED_TOKEN", standing.token)
    command = [sys.executable, "-m", module, "--listen", standing.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: cannot listen on {standing.address}: the port is busy")


def test_a_worker_that_has_joined_twice_is_one_worker(standing, live, tmp_path):
    device = live(rounds=1).nodes["device-0"]

    async def run_beside_its_double():
        controller = Peer(standing.address, standing.token)
        double = controller.open(
            CONTROLLER, "Join", Member(role="device", address=device["address"])
        )
        await double.read()
        scenario = write(tmp_path, {"rounds": 1, "devices": {"count": 4}})
        arguments = "run", scenario, "--attach", standing.address, "--out", "o"
        await asyncio.to_thread(cli, *arguments, cwd=tmp_path)
        await controller.close()

    with mock.patch.dict(os.environ, SPLITBED_TOKEN=standing.token):
        asyncio.run(run_beside_its_double())
    assert Run(tmp_path / "o").scenario.device_count == 4
