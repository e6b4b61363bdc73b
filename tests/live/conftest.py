"""The compose stack. With SPLITBED_ADDRESS set, the one that is already up at that address."""

import os
import re
import shutil
import subprocess

import docker
import pytest

from harness import ROOT, free_port, wait_until

OWNER = 4321 if os.getuid() == 0 else os.getuid()


class Stack:
    """The project's compose file, run from a copy of the project under a name of its own.

    The copy is like a checkout with CRLF line endings that was made under umask 077.
    """

    def __init__(self, folder):
        self.name, self.address = f"splitbed-test-{os.getpid()}", f"127.0.0.1:{free_port()}"
        self.dashboard_port = free_port()
        self.engine, self.folder = docker.from_env(), folder
        left_out = shutil.ignore_patterns(".*cache", ".git", ".venv*", "runs", "__pycache__")
        for entry in set(os.listdir(ROOT)) - left_out(ROOT, os.listdir(ROOT)) - {"data"}:
            copy = shutil.copytree if (ROOT / entry).is_dir() else shutil.copy
            copy(ROOT / entry, folder / entry)
        for mounted in "runs", "data":
            (folder / mounted).mkdir()
        for path in folder, *folder.rglob("*"):
            if path.is_file() and b"\0" not in (content := path.read_bytes()):
                path.write_bytes(content.replace(b"\n", b"\r\n"))
            path.chmod(path.stat().st_mode & 0o700)
            os.chown(path, OWNER, -1)

    def compose(self, *arguments, **variables):
        variables["SPLITBED_PORT"] = self.address.rpartition(":")[2]
        variables["SPLITBED_DASHBOARD_PORT"] = str(self.dashboard_port)
        done = subprocess.run(
            ["docker", "compose", "--project-name", self.name, *arguments],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @property
    def dashboard(self):
        """The address that the controller's container printed last."""
        pattern = rf"dashboard at (http://127\.0\.0\.1:{self.dashboard_port}/\?token=\w+)"
        return wait_until(lambda: re.findall(pattern, self.compose("logs", "controller")))[-1]

    def containers(self):
        label = f"com.docker.compose.project={self.name}"
        return self.engine.containers.list(all=True, filters={"label": label})

    def wait_until_idle(self):
        wait_until(lambda: "the testbed is up" in self.compose("logs", "controller"), 240)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    if os.environ.get("SPLITBED_ADDRESS"):
        pytest.skip("this is about a stack that the tests start")
    try:
        docker.from_env().ping()
    except docker.errors.DockerException:
        pytest.skip("Docker is not running")
    stack = Stack(tmp_path_factory.mktemp("project"))
    try:
        stack.compose("build")
        yield stack
    finally:
        stack.compose("down", "--volumes", "--timeout", "0")
        assert not stack.containers()
