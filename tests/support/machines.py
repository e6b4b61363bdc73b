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
    """A bridge between network namespaces. Its machines' output goes to files in `folder`."""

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
        machine = Machine(self, self._namespace(), self._machines)
        ip("-n", machine.namespace, "link", "set", "lo", "up")
        machine.plug_in()
        return machine


class Machine:
    def __init__(self, network, namespace, number):
        self._network, self._port = network, f"port{number}"
        self.namespace, self.host = namespace, f"192.0.2.{number}"

    def plug_in(self):
        switch, own = ("-n", self._network.switch, "link"), ("-n", self.namespace)
        ip(*switch, "add", self._port, "type", "veth", "peer", "eth0", "netns", self.namespace)
        ip(*switch, "set", self._port, "master", "switch", "up")
        ip(*own, "address", "add", f"{self.host}/24", "dev", "eth0")
        ip(*own, "link", "set", "eth0", "up")

    def slow_down(self, rate):
        """Limit the machine's link in both directions, with a queue of one second."""
        tbf = "root", "tbf", "rate", rate, "burst", "1600", "latency", "1s"
        for namespace, interface in (self.namespace, "eth0"), (self._network.switch, self._port):
            subprocess.run(
                ["tc", "-n", namespace, "qdisc", "add", "dev", interface, *tbf], check=True
            )

    def unplug(self):
        ip("-n", self._network.switch, "link", "delete", self._port)

    def start(self, *arguments, **variables):
        """Start Python with these arguments. The process's `log` is the file that it prints to."""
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
        """Run Python to its end. Returns its exit status and its output."""
        process = self.start(*arguments, **variables)
        return process.wait(600), process.log.read_text()
