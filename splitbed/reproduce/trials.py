"""Simulated trials on every core. Each is kept as it ends, so an interrupted command continues."""

import functools
import hashlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Hashable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from controller.merits import Played
from controller.simulation import simulate
from controller.workload import prepare, without_data
from splitbed.progress import Tally
from splitcore import host
from splitcore.arrays import Floats
from splitcore.profile import Profile
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles, gather

Key = TypeVar("Key", bound=Hashable)


class Trials(NamedTuple):
    """Each by trial and round."""

    latency_s: Floats
    participants: Floats
    throughput: Floats


def profile_of(scenario: Scenario) -> Profile:
    return prepare(scenario, UserFiles({}), "").profile


def identity(scenario: Scenario) -> str:
    """Changes with the scenario, its files and splitbed's own code, so nothing stale is reused."""
    digest = hashlib.sha256(_code_digest() + scenario.model_dump_json().encode())
    for _, file in scenario.user_files():
        digest.update(b"".join(sorted(gather(Path(file)).values())))
    return digest.hexdigest()[:20]


@functools.cache
def _code_digest() -> bytes:
    packages = "controller", "device_agent", "edge_server", "splitcore"
    sources = (path for name in packages for path in sorted(Path(str(files(name))).rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def run_trials(
    scenarios: Mapping[Key, Scenario], profile: Profile, count: int, folder: Path
) -> dict[Key, Trials]:
    """Trial n has seed n under every scenario, so that they meet the same draws."""
    (folder := folder / "trials").mkdir(parents=True, exist_ok=True)
    paths = {
        key: [folder / f"{identity(scenario)}-{seed}.npy" for seed in range(count)]
        for key, scenario in scenarios.items()
    }
    missing = {
        path: scenarios[key].model_copy(update={"seed": seed})
        for key in scenarios
        for seed, path in enumerate(paths[key])
        if not path.exists()
    }
    total = len({path for each in paths.values() for path in each})
    pool = ProcessPoolExecutor(host.cores(), multiprocessing.get_context("spawn"), _follow_parent)
    try:
        with Tally("simulating trials", total, total - len(missing)) as tally:
            for done in as_completed(
                [pool.submit(_trial, s, profile, p) for p, s in missing.items()]
            ):
                done.result()
                tally.advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return {key: Trials(*np.stack([np.load(path) for path in paths[key]], axis=1)) for key in paths}


def _follow_parent() -> None:
    def leave() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()


def _trial(scenario: Scenario, profile: Profile, path: Path) -> None:
    def keep(played: Played) -> tuple[float, int, float]:
        return played.latency_s, len(played.participants), played.throughput

    draft = path.with_suffix(f".{os.getpid()}.npy")
    np.save(draft, np.array(simulate(scenario, without_data(scenario, profile), keep)).T)
    draft.replace(path)
