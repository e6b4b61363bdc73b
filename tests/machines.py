"""Machines on a switch, each a network namespace. They reach one another and nothing else."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, timeout=30)


class Network(ExitStack):
    """What its machines' services print goes to files in `folder`."""

    def __init__(self, folder, **variables):
        super().__init__()
        if os.getuid() != 0 or not shutil.which("ip"):
            pytest.skip("network namespaces need root and iproute2")
        ours = {k: v for k, v in os.environ.items() if not k.startswith("SPLITBED_")}
        self.folder, self.variables = folder, ours | variables
        self.switch, self._machines = self._namespace(), 0
        ip("-n", self.switch, "link", "add", "switch", "up", "type", "bridge")

    def _namespace(self):
        ip("netns", "add", name := f"splitbed-test-{secrets.token_hex(4)}")
        self.callback(ip, "netns", "delete", name)
        return name

    def machine(self):
        self._machines += 1
        name, host = self._namespace(), f"192.0.2.{self._machines}"
        port = f"port{self._machines}"
        ip("-n", self.switch, "link", "add", port, "type", "veth", "peer", "eth0", "netns", name)
        ip("-n", self.switch, "link", "set", port, "master", "switch", "up")
        ip("-n", name, "address", "add", f"{host}/24", "dev", "eth0")
        for interface in "lo", "eth0":
            ip("-n", name, "link", "set", interface, "up")
        return Machine(self, name, host, port)


class Machine:
    def __init__(self, network, namespace, host, port):
        self._network, self._port = network, port
        self.namespace, self.host = namespace, host

    def slow_down(self, rate):
        """Its cable, both ways, with a second's queue."""
        tbf = "root", "tbf", "rate", rate, "burst", "1600", "latency", "1s"
        for namespace, interface in (self.namespace, "eth0"), (self._network.switch, self._port):
            subprocess.run(
                ["tc", "-n", namespace, "qdisc", "add", "dev", interface, *tbf], check=True
            )

    def unplug(self):
        ip("-n", self._network.switch, "link", "set", self._port, "nomaster")

    def start(self, *arguments, **variables):
        """Python with these arguments. The process's `log` is the file that it prints to."""
        log = self._network.folder / f"{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self.namespace, sys.executable, "-P", *map(str, arguments)],
                env=self._network.variables | variables,
                stdout=file,
                stderr=file,
            )
        self._network.callback(process.wait)
        self._network.callback(process.kill)
        process.log = log
        return process

    def run(self, *arguments, **variables):
        """Its exit status and what it printed."""
        process = self.start(*arguments, **variables)
        return process.wait(600), process.log.read_text()
