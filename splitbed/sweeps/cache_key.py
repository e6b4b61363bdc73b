"""The cache key of a run. Runs with equal keys are interchangeable."""

import functools
import hashlib
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import splitcore
from splitbed.scenarios.job import user_files
from splitcore.config.scenario import Scenario
from splitcore.data import loader
from splitcore.usercode import UserFiles, file_of
lazy from splitcore.data import user_dataset


def identity(scenario: Scenario, data: str = "") -> str:
    """Hash the scenario (without its name), `data`, the user's files and splitbed's own code."""
    stated = scenario.model_dump_json(exclude={"name"}) + data
    digest = hashlib.sha256(_code_digest() + stated.encode())
    for _, content in sorted(user_files(scenario).items()):
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:20]


def data_digest(scenario: Scenario) -> str:
    """Hash the dataset. A user's function could read anything, so call it and hash its result."""
    data = scenario.data
    if scenario.model_is_profile:
        return ""
    if not file_of(data.name):
        return loader.fingerprint(data)
    with closing(UserFiles(user_files(scenario))) as files:
        made = user_dataset.read(
            data, Path(data.path) if data.path else None, files, lambda _: None
        )
    return made.content_hash()


@functools.cache
def _code_digest() -> bytes:
    # By path, since importing `controller` in the user's process could find a file of theirs.
    root = Path(splitcore.__file__).parent.parent
    packages = "controller", "device_agent", "edge_server", "splitcore"
    code = b"".join(
        p.read_bytes()
        for n in packages
        for p in sorted((root / n).rglob("*"))
        if p.suffix in (".py", ".json")
    )
    return hashlib.sha256(code + f"{version('torch')} {version('numpy')}".encode()).digest()
