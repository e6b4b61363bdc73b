"""Runs simulated trials on every core. Each is cached, so an interrupted command can continue."""

import os
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller.loop.result import RoundResult
from controller.run.in_process import simulate
from controller.run.workload import without_data
from splitbed.display.progress import ProgressBar
from splitbed.results.load_workload import load_workload
from splitbed.sweeps.cache_key import identity
from splitbed.sweeps.pool import Pool
from splitcore.arrays import Floats
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.runtime import host
from splitcore.schedule.profile import Profile


class Trials(NamedTuple):
    """The results of one scenario's trials. Each array has shape (trials, rounds)."""

    latency_s: Floats
    participants: Floats
    throughput: Floats


def profile_of(scenario: Scenario) -> Profile:
    with load_workload(scenario) as workload:
        return workload.profile


def run_trials[K: Hashable](
    scenarios: Mapping[K, Scenario], profile: Profile, count: int, folder: Path
) -> dict[K, Trials]:
    """Run `count` trials of each scenario. Trial n uses seed n, so the trials are paired."""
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
    total = len({*files for files in paths.values()})
    tasks = {path: partial(_trial, scenario, profile, path) for path, scenario in missing.items()}
    with Pool() as pool, ProgressBar("simulating trials", total, total - len(missing)) as progress:
        for _, outcome in pool.outcomes(tasks, host.cores()):
            if isinstance(outcome, SplitbedError):
                raise outcome
            progress.advance()
    return {key: Trials(*np.stack([np.load(path) for path in paths[key]], axis=1)) for key in paths}


def _trial(scenario: Scenario, profile: Profile, path: Path) -> None:
    def keep(result: RoundResult) -> tuple[float, int, float]:
        return result.latency_s, len(result.participants), result.throughput

    draft = path.with_suffix(f".{os.getpid()}.npy")
    np.save(draft, np.array(simulate(scenario, without_data(scenario, profile), keep)).T)
    draft.replace(path)
