"""Samples and labels stay on the device. Every connection that it has goes through a wiretap."""

import numpy as np
import pytest

from harness import NETS, PLANNERS, Standing, free_port
from splitcore.data.datasets import digits
from splitcore.seeds import batch_rows
from wiretap import Wiretap, messages

ROUNDS, BATCH_SIZE = 8, 32
ENCODINGS = np.uint8, np.int16, np.int32, np.int64, np.float16, np.float32, np.float64


@pytest.fixture(scope="module")
def tapped():
    """Runs a scenario on one device, and returns the run and every message that the device sent."""
    with Standing() as testbed:
        edge_port, device_port = free_port(), free_port()
        ports = int(testbed.address.rpartition(":")[2]), edge_port, device_port
        to_controller, to_edge, to_device = taps = [Wiretap(port) for port in ports]
        for tap in taps:
            testbed.callback(tap.close)
        testbed.start("controller")
        testbed.start(
            "edge_server", "--listen", f"127.0.0.1:{edge_port}", "--advertise", to_edge.address
        )
        testbed.start(
            "device_agent",
            *("--listen", f"127.0.0.1:{device_port}", "--advertise", to_device.address),
            *("--controller", to_controller.address),
        )

        def run(folder, **scenario):
            to_edge.inbound.clear()
            to_device.outbound.clear()
            done = testbed.run(
                folder, rounds=ROUNDS, devices={"count": 1}, edges={"count": 1}, **scenario
            )
            # What reaches the edge includes the controller's orders, which does no harm.
            return done, messages(to_controller.inbound + to_edge.inbound + to_device.outbound)

        yield run


def leaks(sent):
    """The kinds of secret that appear in any message, in any usual encoding."""
    train, everything, found = digits.load().train, b"".join(sent), set()
    for number in range(1, ROUNDS + 1):
        rows = batch_rows(0, 0, number, 0, len(train), BATCH_SIZE)
        labels = train.y[rows]
        secrets = [("label", labels[:16].astype(kind)) for kind in ENCODINGS]
        secrets += [("label", np.eye(10, dtype=kind)[labels[:8]]) for kind in ENCODINGS]
        for sample in train.x[rows[:4]]:
            secrets += [("sample", sample[0, 12:16].astype(kind)) for kind in ENCODINGS[-3:]]
        found |= {kind for kind, secret in secrets if secret.tobytes() in everything}
    return found


@pytest.mark.parametrize("scheme", ["u-psl", "u-sfl", "sd-hfsl"])
def test_a_device_sends_no_sample_and_no_label(tapped, tmp_path, scheme):
    run, sent = tapped(tmp_path, scheme=scheme, planner=f"{PLANNERS}:Restless")
    assert sum(map(len, sent)) > sum(device["up_bytes"] for device in run.device_rounds) > 200_000
    assert leaks(sent) == set()


def test_the_wiretap_sees_the_labels_that_one_cut_gives_away(tapped, tmp_path):
    assert leaks(tapped(tmp_path, scheme="sfl")[1]) == {"label"}


def test_the_wiretap_sees_samples_that_a_model_passes_on(tapped, tmp_path):
    _, sent = tapped(tmp_path, model=f"{NETS}:leaky", planner="fixed")
    assert leaks(sent) == {"sample"}
