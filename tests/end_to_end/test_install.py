"""The ways to install: deploy/install.sh against local indexes, a wheel, and a git URL."""

import json
import os
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from harness import ROOT

PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import shutil

def build_editable(folder, *_, **__):
    shutil.copy(name := "project-1-py3-none-any.whl", folder)
    return name

build_wheel = build_editable
"""


def write_wheel(folder, name, version, *metadata, tag="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    file, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(file, "w") as wheel:
        lines = "Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata
        wheel.writestr(f"{info}/METADATA", "\n".join(lines))
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text(f'<a href="{file.name}">{file.name}</a>')


def write_command(file, body):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)


class Checkout:
    """The real Makefile and script, with a project that needs only an empty `torch`."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / ".venv"
        shutil.copy(ROOT / "Makefile", folder)
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        (folder / "pyproject.toml").write_text(PROJECT)
        (folder / "backend.py").write_text(BACKEND)
        (folder / "constraints.txt").write_text("torch==9.1\n")
        write_wheel(folder, "project", "1", "Requires-Dist: torch", "Provides-Extra: test")
        write_wheel(folder / "ordinary" / "pip", "pip", "1")
        write_wheel(folder / "ordinary" / "torch", "torch", "9.1")
        write_wheel(folder / "cpu" / "torch", "torch", "9.1+cpu")
        write_command(folder / "bin" / "nvidia-smi", "exit 9")

    def install(self, index="cpu", python=sys.executable):
        variables = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": (self.folder / "ordinary").as_uri(),
        }
        url = index and (self.folder / index).as_uri()
        command = ["make", "install", f"PYTHON={python}", f"TORCH_INDEX={url}"]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=180
        )

    def torch(self):
        (info,) = self.venv.glob("lib/*/site-packages/torch-*.dist-info")
        return info.stem.removeprefix("torch-")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build to avoid")
@pytest.mark.parametrize(
    ("index", "gpu", "expected"),
    [("cpu", False, "9.1+cpu"), ("cpu", True, "9.1"), ("", False, "9.1"), ("down", False, "9.1")],
)
def test_the_cpu_build_is_taken_where_it_fits_and_can_be_had(checkout, index, gpu, expected):
    if gpu:
        write_command(checkout.folder / "bin" / "nvidia-smi", "echo GPU 0")
    done = checkout.install(index)
    assert done.returncode == 0, done.stderr
    assert checkout.torch() == expected
    assert "Successfully installed" in done.stdout
    assert ("taking the ordinary one" in done.stdout) == (index == "down")


def test_a_python_that_is_too_old_gets_one_line(checkout):
    write_command(old := checkout.folder / "old", '[ "$1" = --version ] && echo Python 3.9.2')
    done = checkout.install(python=old)
    line, from_make = done.stderr.splitlines()
    assert "needs Python 3.15 or later" in line
    assert "is Python 3.9.2" in line
    assert from_make.startswith("make")
    assert not checkout.venv.exists()


def test_a_platform_with_no_torch_gets_one_line(checkout):
    write_wheel(checkout.folder / "ordinary" / "torch", "torch", "9.1", tag="py3-none-other_cpu")
    line, from_make = checkout.install("").stderr.splitlines()
    assert line.startswith("error: torch 9.1 has no build for Python 3.")
    assert from_make.startswith("make")


def test_only_an_unfinished_or_foreign_environment_is_rebuilt(checkout):
    (checkout.folder / "backend.py").write_text("raise KeyboardInterrupt")
    assert checkout.install().returncode != 0
    (checkout.folder / "backend.py").write_text(BACKEND)
    assert "rebuilding .venv" in checkout.install().stdout

    assert checkout.install().stdout == ""

    (checkout.venv / "bin" / "python").unlink()
    write_command(checkout.venv / "bin" / "python", "echo /another/python")
    done = checkout.install()
    assert (done.returncode, "rebuilding .venv" in done.stdout) == (0, True)
    assert checkout.torch().startswith("9.1")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_quickstart_outside_the_checkout(tmp_path, source):
    """The new environment borrows this one's libraries, but not its splitbed."""

    def call(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip, alone = (venv / "bin" / "python", "-m", "pip"), ("--no-deps", "--no-build-isolation")
    if source == "wheel":
        call(*pip, "wheel", *alone, "--wheel-dir", tmp_path, copy)
        (wanted,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost"
        for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "all"]:
            call(*git, *arguments, cwd=copy)
        wanted = f"git+{copy.as_uri()}"
    call(*pip, "install", *alone, "--ignore-installed", wanted)
    shutil.rmtree(copy)

    assert call(venv / "bin" / "splitbed", "run", "--out", "run").stderr == ""
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["accuracy"] > 0.95
    assert (tmp_path / "run" / "report.html").is_file()
