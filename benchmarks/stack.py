"""The project's compose file, up under a name, an image, a port and folders of its own."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import docker
from watching import PATIENCE_S, scratch

ROOT = Path(__file__).resolve().parent.parent
IMAGE = "splitbed-bench"
OVERRIDE = """
services:
  controller:
    image: {image}
    ports: !override ["{address}:50051"]
    volumes: ["{runs}:/project/runs", "{runs}:/runs:ro"]
  edge: {{image: {image}}}
  device: {{image: {image}}}
"""


class Stack(ExitStack):
    """Entering builds the image, and leaving removes everything else."""

    def __enter__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self._name, self._engine = f"splitbed-bench-{os.getpid()}", docker.from_env()
        with ExitStack() as cleanup:
            self._runs = cleanup.enter_context(scratch())
            self.data = cleanup.enter_context(scratch())
            self._override = self._runs / "override.yml"
            text = OVERRIDE.format(image=IMAGE, address=self.address, runs=self._runs)
            self._override.write_text(text)
            self._compose("build")
            cleanup.callback(self._compose, "down", "--volumes", "--timeout", "0")
            self.push(cleanup.pop_all())
        return self

    def up(self, devices, scenario):
        scale = "--scale", f"device={devices}"
        self._compose("up", "--detach", "--no-build", *scale, SPLITBED_SCENARIO=scenario)

    def wait_for_replicas(self):
        self._wait(lambda: all(each.health == "healthy" for each in self._containers()), 1)

    def wait_for_a_round(self):
        self._wait(lambda: any(f.stat().st_size for f in self._runs.glob("*/rounds.jsonl")), 0.05)

    def image_bytes(self):
        """A base image for hosts with no network may hold wheels, which a user's does not."""
        find = ["find", "/", "-xdev", "-name", "*.whl", "-size", "+0", "-printf", "%s\\n"]
        sizes = self._engine.containers.run(
            IMAGE, find, user="root", network_mode="none", remove=True
        )
        return self._engine.images.get(IMAGE).attrs["Size"] - sum(map(int, sizes.split()))

    def _containers(self):
        label = f"com.docker.compose.project={self._name}"
        return self._engine.containers.list(all=True, filters={"label": label})

    def _wait(self, done, every_s):
        deadline = time.monotonic() + 300
        while not done():
            if time.monotonic() > deadline:
                last_words = self._compose("logs", "--tail", "1", "controller")
                raise RuntimeError(f"the stack is not ready after five minutes: {last_words}")
            time.sleep(every_s)

    def _compose(self, *arguments, **variables):
        files = "--file", ROOT / "docker-compose.yml", "--file", self._override
        done = subprocess.run(
            ["docker", "compose", "--project-name", self._name, *files, *arguments],
            env=os.environ | {"SPLITBED_DATA": str(self.data)} | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if done.returncode:
            raise RuntimeError(f"docker compose {arguments[0]}: {done.stderr[-250:]}")
        return done.stdout
