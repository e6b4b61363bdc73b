"""A testbed over several machines. The slow transfers all start at once, and are checked later."""

import signal
import stat
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from harness import (
    NETS,
    ROOT,
    Run,
    assert_trained_as_plain_pytorch,
    cli,
    is_running,
    wait_until,
    write,
)
from machines import Network
from splitbed.launch.certificates import write_secrets
from splitcore.wire.rpc import SILENCE_S

ANYWHERE = "--listen", "0.0.0.0:50051"
SLOW_AND_FAST = {
    "clock": "realtime",
    "scheme": "psl",
    "rounds": 1,
    "model": {"name": f"{NETS}:wide", "width": 2000},
    "train": {"batch_size": 25, "eval_every": 0},
    "devices": [
        {"count": 1, "uplink": uplink, "downlink": "8 Mbit/s", "speed": "100 GFLOP/s"}
        for uplink in ("0.1 Mbit/s", "0.4 Mbit/s")
    ],
    "edges": {"count": 1},
    "planner": {"name": "fixed", "cuts": [1]},
    "emulation": {"time_scale": 1, "compute": "modelled"},
}
ASK_REFLECTION = """
import asyncio, sys
from splitcore.wire import rpc, tls
from grpc_reflection.v1alpha import reflection_pb2 as messages, reflection_pb2_grpc as stubs

async def ask(token):
    async with tls.channel(sys.argv[1], 50051, {"grpc.enable_http_proxy": 0}) as channel:
        call = stubs.ServerReflectionStub(channel).ServerReflectionInfo(
            [messages.ServerReflectionRequest(list_services="")],
            metadata=[("authorization", f"Bearer {token}")],
        )
        print((await call.code()).name if token == "guess" else await call.read())

for token in "guess", open(sys.argv[2]).read():
    asyncio.run(ask(token))
"""
SHAPE_TWICE = """
import asyncio, signal, sys
from splitcore.wire.htb import HtbManager

async def shape():
    shaper = await HtbManager().shaper(sys.argv[1], 50051)
    await shaper.set_rate(1e6)
    signal.raise_signal(signal.SIGSTOP)
    await shaper.set_rate(1e6)

asyncio.run(shape())
"""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret")
    assert cli("certificates", "keys", cwd=folder).returncode == 0
    return folder / "keys"


@pytest.fixture(scope="module")
def network(keys, tmp_path_factory):
    variables = {"SPLITBED_TLS": str(keys), "SPLITBED_TOKEN_FILE": str(keys / "token")}
    with Network(tmp_path_factory.mktemp("machines"), **variables) as network:
        yield network


@pytest.fixture(scope="module")
def testbed(network):
    """A controller, an edge, two devices on one interface and a user, on a machine each."""
    centre, edge, devices, user = (network.machine() for _ in range(4))
    address = f"{centre.host}:50051"
    worker = "--controller", address, *ANYWHERE, "--shaper", "htb"
    centre.start("-m", "controller", *ANYWHERE)
    edge.start("-m", "edge_server", *worker)
    parent = devices.start("-m", "device_agent", *worker, "--count", 2)
    wait_until(lambda: parent.log.read_text().count("joined") == 2)
    run = "-m", "splitbed", "run", write(network.folder, SLOW_AND_FAST), "--attach", address
    client = user.start(*run, "--out", network.folder / "run")
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def calls(network):
    def call(method):
        server, caller = network.machine(), network.machine()
        if method != "Wait":
            caller.slow_down("100kbit")
        command = ROOT / "tests" / "support" / "far_end.py", f"{server.host}:50051"
        return server, server.start(*command), caller.start(*command, method)

    calls = {name: call(name) for name in ("Load", "Fetch")}
    calls |= {name: call("Wait") for name in ("frozen", "unplugged")}
    wait_until(lambda: all(calls[name][2].log.read_text() for name in ("frozen", "unplugged")))
    calls["frozen"][1].send_signal(signal.SIGSTOP)
    calls["unplugged"][0].unplug()
    return {name: caller for name, (*_, caller) in calls.items()}


@pytest.fixture(scope="module")
def strangers(testbed, tmp_path_factory):
    write_secrets(other := tmp_path_factory.mktemp("other"), days=1)
    variables = {
        "not from the ca.crt": {"SPLITBED_TLS": str(other)},
        "same SPLITBED_TLS": {"SPLITBED_TLS": "", "SPLITBED_PRIVATE_NETWORK": "1"},
    }
    probe = "-m", "splitcore.wire.probe", testbed.address
    return {cause: testbed.user.start(*probe, **each) for cause, each in variables.items()}


def test_keys_are_private_and_never_overwritten(keys):
    before = {file.name: file.read_bytes() for file in keys.iterdir()}
    assert set(before) == {"ca.crt", "tls.crt", "tls.key", "token"}
    assert {stat.S_IMODE(file.stat().st_mode) for file in keys.iterdir()} == {0o600}
    again = cli("certificates", keys, cwd=keys)
    assert again.returncode == 1
    assert "never overwritten" in again.stderr
    assert {file.name: file.read_bytes() for file in keys.iterdir()} == before


@pytest.mark.usefixtures("calls", "strangers")
@pytest.mark.parametrize(
    "command",
    [
        "controller --listen 0.0.0.0:50060",
        "edge_server --controller {address}",
        "device_agent --listen {own}:0 --count 3",
        "splitbed run --attach {address}",
    ],
)
def test_nothing_goes_beyond_loopback_in_clear(testbed, command):
    arguments = command.format(address=testbed.address, own=testbed.user.host).split()
    status, printed = testbed.user.run("-m", *arguments, SPLITBED_TLS="")
    assert status == 1
    assert "is beyond loopback, which needs TLS" in printed.splitlines()[-1]
    assert printed.count("error") == 1


def test_a_damaged_key_gets_one_line(testbed, tmp_path):
    write_secrets(tmp_path, days=1)
    (tmp_path / "tls.key").write_text("oops")
    status, printed = testbed.user.run("-m", "controller", SPLITBED_TLS=str(tmp_path))
    assert (status, len(printed.splitlines())) == (1, 1)
    assert "are damaged" in printed


def test_a_caller_with_other_certificates_or_none_is_told_so(strangers):
    for cause, probe in strangers.items():
        assert probe.wait(60) == 1
        assert cause in probe.log.read_text()


def test_beyond_loopback_reflection_needs_the_token_and_a_probe_does_not(testbed, keys):
    _, printed = testbed.user.run("-c", ASK_REFLECTION, testbed.centre.host, keys / "token")
    assert printed.startswith("UNAUTHENTICATED")
    assert "splitbed.v1.Controller" in printed
    probe = "-m", "splitcore.wire.probe", "127.0.0.1:50051"
    assert testbed.devices.run(*probe, SPLITBED_TOKEN="guess") == (0, "")


def test_a_link_is_shaped_again_on_an_interface_that_was_replaced(network):
    machine, peer = network.machine(), network.machine()
    shaping = machine.start("-c", SHAPE_TWICE, peer.host)
    wait_until(lambda: psutil.Process(shaping.pid).status() == psutil.STATUS_STOPPED)
    machine.unplug()
    machine.plug_in()
    shaping.send_signal(signal.SIGCONT)
    assert shaping.wait(60) == 0
    tc = ["tc", "-n", machine.namespace]
    assert b"rate 8364Kbit" in subprocess.check_output([*tc, "class", "show", "dev", "eth0"])
    assert b"1:2" in subprocess.check_output([*tc, "filter", "show", "dev", "eth0"])


@pytest.mark.parametrize("call", ["Load", "Fetch"])
def test_a_cable_of_100_kbit_is_not_taken_for_dead(calls, call):
    calls[call].wait(120)
    outcome, seconds = calls[call].log.read_text().split()
    assert outcome == "arrived"
    assert float(seconds) > SILENCE_S


@pytest.mark.parametrize("call", ["frozen", "unplugged"])
def test_a_machine_that_goes_silent_is_given_up(calls, call):
    calls[call].wait(60)
    assert calls[call].log.read_text().split()[1] == "broken"


def test_devices_on_one_interface_keep_their_own_rates_however_slow(testbed):
    assert testbed.client.wait(180) == 0, testbed.client.log.read_text()
    run = Run(testbed.network.folder / "run")
    sent = [s for d in run.device_rounds for s in d["steps"] if s["name"] == "send_activations"]
    assert [step["shaper"] for step in sent] == ["htb", "htb"]
    assert [step["duration_s"] for step in sent] == pytest.approx([16, 4], rel=0.1)
    assert sent[0]["duration_s"] > SILENCE_S
    hosts = {node["address"].split(":")[0] for node in run.nodes.values() if "address" in node}
    assert hosts == {testbed.edge.host, testbed.devices.host}
    assert_trained_as_plain_pytorch(run)


def test_no_token_reaches_a_log_or_the_run_folder(testbed, keys):
    testbed.client.wait(180)
    status, printed = testbed.user.run(*testbed.run, SPLITBED_TOKEN="a-wrong-one")
    assert status == 1
    assert "refused our token" in printed
    files = [file for file in testbed.network.folder.rglob("*") if file.is_file()]
    assert {"summary.json", testbed.parent.log.name} < {file.name for file in files}
    for token in (keys / "token").read_bytes(), b"a-wrong-one":
        assert not [file for file in files if token in file.read_bytes()]


def test_hosted_devices_are_replaced_when_killed_and_die_with_their_parent(testbed):
    parent = psutil.Process(testbed.parent.pid)
    parent.children()[0].kill()
    wait_until(lambda: testbed.parent.log.read_text().count("joined") == 3)
    first, second = parent.children()
    first.suspend()
    parent.kill()
    wait_until(lambda: not (is_running(first.pid) or is_running(second.pid)), 10)
