"""Running scenarios from tests, on real services."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import psutil
from safetensors.torch import load_file

from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.scenarios.load import read_scenario, to_yaml
from splitbed.verify.compare import compare
from splitcore.errors import SplitbedError

ROOT = Path(__file__).parents[2]
NETS = ROOT / "tests" / "user" / "nets.py"
PLANNERS = ROOT / "tests" / "user" / "planners.py"
SPLITBED = [sys.executable, "-P", "-m", "splitbed"]


@dataclass
class Run:
    """A run folder, read as a user would read it."""

    path: Path

    @cached_property
    def rounds(self):
        return [json.loads(line) for line in (self.path / "rounds.jsonl").read_text().splitlines()]

    @cached_property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @cached_property
    def scenario(self):
        return read_scenario(str(self.path / "scenario.yaml"))

    @property
    def nodes(self):
        return {node["id"]: node for node in json.loads((self.path / "nodes.json").read_text())}

    @property
    def device_rounds(self):
        return [device for line in self.rounds for device in line["devices"]]

    def model(self, owner=None):
        """A node's model. The main file stands for every node that has none of its own."""
        own = self.path / f"model.{owner}.safetensors"
        return load_file(own if own.exists() else self.path / "model.safetensors")


def assert_trained_as_plain_pytorch(run):
    verdict = compare(run.path)
    assert verdict.within(1e-5), verdict
    assert verdict.change > 1e-4, "nothing was learnt"


def write(folder, scenario):
    file = folder / f"{secrets.token_hex(4)}.yaml"
    file.write_text(to_yaml(scenario))
    return file


def run(folder, attach=None, **scenario):
    """Run a scenario to its end, or raise the error that the user would see."""
    file = write(folder, scenario)
    done = launch(read_scenario(str(file)), "test", file.with_suffix(""), attach, Callback())
    if done.summary["status"] != "finished":
        raise SplitbedError(done.summary["error"])
    return Run(done.path)


def cli(*arguments, cwd, timeout=180):
    command = [*SPLITBED, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Standing(ExitStack):
    """Services started one by one, as their users start them, that serve run after run."""

    def __init__(self):
        super().__init__()
        self.address, self.token = f"127.0.0.1:{free_port()}", secrets.token_hex()

    def start(self, module, *options):
        role = ["--listen" if module == "controller" else "--controller", self.address]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *role, *options],
            env=os.environ | {"SPLITBED_TOKEN": self.token},
        )
        self.callback(process.wait)
        self.callback(process.kill)

    def run(self, folder, **scenario):
        with mock.patch.dict(os.environ, SPLITBED_TOKEN=self.token):
            return run(folder, self.address, **scenario)
