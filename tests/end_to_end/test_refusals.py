"""Bad calls to a testbed in the middle of a run. The last test ends the run, and checks it."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys

import grpc
import psutil
import pytest

from harness import NETS, SPLITBED, Run, assert_trained_as_plain_pytorch, wait_until, write
from splitcore.errors import SplitbedError
from splitcore.wire import auth, rpc
from splitcore.wire.framing import encode
from splitcore.wire.rpc import ConnectionLost, Peer
from splitcore.wire.v1.controller_pb2 import Command, Member, Start
from splitcore.wire.v1.tensors_pb2 import Header, TensorSpec
from splitcore.wire.v1.worker_pb2 import Configuration, Job

SCENARIO = {
    "clock": "realtime",
    "rounds": 1_000_000,
    "model": f"{NETS}:small",
    "train": {"lr": 0.02, "eval_every": 0},
    "devices": {"count": 4, "uplink": "2 Mbit/s"},
    "planner": "fixed",
    "emulation": {"time_scale": 1},
}


class Running:
    def __init__(self, standing, folder):
        self.address, self.token, self.path = standing.address, standing.token, folder / "run"
        self.environment = os.environ | {"SPLITBED_TOKEN": self.token}
        attach = "--attach", self.address, "--out", self.path
        command = [*SPLITBED, "run", write(folder, SCENARIO), *attach]
        self.client = subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL)

    def played(self):
        file = self.path / "rounds.jsonl"
        return file.read_text().count("\n") if file.exists() else 0

    def call(self, node, talk, *, member=True, token=None):
        """Talk to a node, as one of its testbed or as a mere holder of the token."""

        async def connected():
            address = Run(self.path).nodes[node].get("address", self.address)
            peer = Peer(address, token or self.token)
            try:
                auth.set_testbed_id(await peer.greet(30) if member else "another")
                return await asyncio.wait_for(talk(peer), 30)
            finally:
                await peer.close()

        return asyncio.run(connected())


@pytest.fixture(scope="module")
def running(standing, tmp_path_factory):
    run = Running(standing, tmp_path_factory.mktemp("refusals"))
    with run.client:
        try:
            wait_until(run.played, 120)
            yield run
        finally:
            run.client.kill()


def saying(service, method, *messages):
    async def talk(peer):
        stream = peer.open(service, method)
        for message in messages:
            await stream.write(message)
        return await stream.read()

    return talk


def stating(*shape):
    return encode(Header(tensors=[TensorSpec(dtype="uint8", shape=shape)]), [memoryview(b"1")])


def configuring(peer):
    return peer.call(rpc.WORKER, "Configure", Configuration())


@pytest.mark.parametrize(
    ("node", "services"),
    [
        ("controller", [rpc.CONTROLLER]),
        ("edge-0", [rpc.WORKER, rpc.WEIGHTS, rpc.EDGE_SERVER, rpc.EDGE_LINKS]),
        ("device-0", [rpc.WORKER, rpc.WEIGHTS, rpc.DEVICE_AGENT]),
    ],
)
def test_every_method_wants_the_token_and_then_the_version(running, node, services):
    address = Run(running.path).nodes[node].get("address", running.address)
    complaints = {"guess": "refused our token", running.token: "an older version is calling"}
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for path in (f"/{s.full_name}/{m.name}" for s in services for m in s.methods):
            for token, complaint in complaints.items():
                said = [("authorization", f"Bearer {token}")]
                with pytest.raises(grpc.RpcError, match=complaint):
                    channel.unary_unary(path)(b"\xff", metadata=said, timeout=30)


def test_a_large_job_with_the_wrong_token_is_refused_as_clearly(running):
    start = Command(start=Start(job=Job(files={"net.py": bytes(20 * 2**20)})))
    with pytest.raises(SplitbedError, match="refused our token"):
        running.call("controller", saying(rpc.CONTROLLER, "Run", start), token="guess")


@pytest.mark.parametrize("command", ["device_agent", "edge_server", "splitbed run"])
def test_another_version_gets_one_line(running, tmp_path, command):
    (release := tmp_path / "splitbed-9.9.dist-info").mkdir()
    (release / "METADATA").write_text("Name: splitbed\nVersion: 9.9\n")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    option = "--attach" if "run" in command else "--controller"
    done = subprocess.run(
        [sys.executable, "-m", *command.split(), option, running.address],
        env=running.environment | {"PYTHONPATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    assert "versions of splitbed differ: 9.9+" in done.stderr.splitlines()[-1]
    assert f"is calling {auth.version()}" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("member", "complaint"),
    [
        (Member(role="printer", address="127.0.0.1:1"), "a device or an edge"),
        (Member(role="device", address="nowhere"), "not an address"),
    ],
)
def test_a_member_that_could_not_be_called_cannot_join(running, member, complaint):
    with pytest.raises(SplitbedError, match=complaint):
        running.call("controller", lambda peer: peer.open(rpc.CONTROLLER, "Join", member).read())


@pytest.mark.parametrize("node", ["edge-0", "device-0"])
@pytest.mark.parametrize("talk", [configuring, saying(rpc.WEIGHTS, "Load", encode(Header(), []))])
def test_the_token_alone_does_not_replace_a_workers_run_or_weights(running, node, talk):
    with pytest.raises(ConnectionLost, match="only the controller that it has joined"):
        running.call(node, talk, member=False)


def test_a_worker_takes_orders_from_one_stream(running):
    with pytest.raises(ConnectionLost, match="already has a stream of orders"):
        running.call("edge-0", saying(rpc.EDGE_SERVER, "Work"))
    with pytest.raises(ConnectionLost, match="already has a stream of orders"):
        running.call("device-0", saying(rpc.DEVICE_AGENT, "Work"))


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (lambda: b"\x0a\x7f", "malformed frame: it is cut short"),
        (lambda: stating(2**34 + 1), "malformed frame: it states more than 16 GiB"),
        (lambda: bytes(2**28 + 1), "larger than max"),
    ],
)
def test_a_malformed_or_oversized_frame_ends_its_stream(running, message, complaint):
    with pytest.raises(ConnectionLost, match=complaint):
        running.call("edge-0", saying(rpc.WEIGHTS, "Load", message()))


def test_a_pickle_is_not_loaded(running, tmp_path):
    class Mark:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    with pytest.raises(ConnectionLost, match="malformed frame"):
        running.call("edge-0", saying(rpc.EDGE_LINKS, "Device", pickle.dumps(Mark())))
    assert not (tmp_path / "loaded").exists()


def test_a_header_alone_reserves_no_memory(running):
    def peak_bytes():
        with open(f"/proc/{Run(running.path).nodes['edge-0']['pid']}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if "VmPeak" in line)

    if not psutil.LINUX:
        pytest.skip("it reads /proc")
    before = peak_bytes()
    with pytest.raises(ConnectionLost, match="fewer bytes"):
        running.call("edge-0", saying(rpc.WEIGHTS, "Load", stating(2**34), encode(Header(), [])))
    assert peak_bytes() - before < 2**30


@pytest.mark.parametrize(
    ("method", "complaint"), [("Device", "not expected in phase 1"), ("Neighbour", "1 is over")]
)
def test_a_phase_that_is_over_is_refused(running, method, complaint):
    with pytest.raises(ConnectionLost, match=complaint):
        running.call("edge-0", saying(rpc.EDGE_LINKS, method, encode(Header(phase=1), [])))


def test_a_second_stream_cannot_enter_a_devices_round(running):
    """An edge tells nobody its phase, so this tries each. A guess that came before the device
    would cost it that round, and the record would say so."""

    async def guess(peer):
        while True:
            for phase in range(running.played() + 50, running.played(), -1):
                opening = encode(Header(phase=phase, device=0), [])
                with pytest.raises(ConnectionLost) as refusal:
                    await saying(rpc.EDGE_LINKS, "Device", opening, b"\0")(peer)
                if "already begun" in str(refusal.value):
                    return str(refusal.value)

    assert running.call("edge-0", guess).startswith("device 0 has already begun phase")


def test_the_run_goes_on_and_is_exact(running):
    until = running.played() + 2
    wait_until(lambda: running.played() >= until)
    running.client.send_signal(signal.SIGINT)
    assert running.client.wait(60) == 130
    run = Run(running.path)
    assert {node["status"] for node in run.nodes.values()} == {"ok"}
    assert {device["status"] for device in run.rounds[-1]["devices"]} == {"ok"}
    assert_trained_as_plain_pytorch(run)
