"""Runs many scenarios through real services in parallel, and caches each finished run.

`results/IDENTITY.json` holds a finished run's summary and per-round values. It is written last, so
a run without that file is unfinished, whatever is in `runs/`. A run that the host disturbed does
not get the file either, so the next sweep repeats it.
"""

import json
import math
import re
import shutil
import time
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitbed.display.progress import ProgressBar
from splitbed.launch.callbacks import Callback
from splitbed.launch.launch import launch
from splitbed.launch.local import end_reused_testbed, reusing_testbed
from splitbed.results.reader import Record
from splitbed.sweeps.cache_key import data_digest, identity
from splitbed.sweeps.disturbances import LostNodes, disturbance
from splitbed.sweeps.pool import Pool, report_progress
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.runtime import host
from splitcore.runtime.atomic_write import replace
from splitcore.usercode import file_of

_COLUMNS = "round", "time_s", "latency_s", "participants", "loss", "accuracy"
_CORES_PER_TESTBED = 4
"""Roughly the cores that a virtual-clock run uses. Each testbed also loads its own torch."""


class RunSpec(NamedTuple):
    """A run to make."""

    scenario: Scenario
    label: str
    """Runs with one label differ only in their seed. Once one fails, the rest are not started."""
    whole: bool = True
    """Whether to keep the run folder as well as the cached result."""


class CachedRun(NamedTuple):
    """A finished run's summary and per-round values, and its folder if that was kept."""

    summary: dict[str, Any]
    rounds: NDArray[np.void]
    """A structured array, shape (rounds,), with a field per `_COLUMNS`. Missing values are NaN."""
    folder: Path | None
    disturbance: str | None = None
    """How the host affected the run, if it did."""


def run_all[K: Hashable](
    specs: Mapping[K, RunSpec], folder: Path, pool: Pool, jobs: int | None = None
) -> Iterator[tuple[K, CachedRun | SplitbedError]]:
    """Yield (key, run or error): first the cached runs, then each other run as it ends."""
    folder = folder.absolute()
    data = _data_digests([spec.scenario for spec in specs.values()], pool)
    keys: dict[str, list[K]] = {}
    for key, spec in specs.items():
        keys.setdefault(identity(spec.scenario, data[_source(spec.scenario)]), []).append(key)
    runs = {name: specs[same[0]] for name, same in keys.items()}
    missing = {}
    for name, spec in runs.items():
        if (cached := _read_cached(folder, name)) and (cached.folder or not spec.whole):
            yield from ((key, cached) for key in keys[name])
        else:
            missing[name] = partial(_make, spec, folder, name, data[_source(spec.scenario)])
    print(f"runs: {len(runs) - len(missing):,} of {len(runs):,} are done already", flush=True)
    if not missing:
        return

    failed: set[str] = set()
    with ProgressBar("rounds", sum(runs[name].scenario.rounds for name in missing), 0) as progress:

        def on_progress(rounds: int) -> None:
            for _ in range(rounds):
                progress.advance()

        # Make runs of the same shape consecutively, so that they reuse a running testbed.
        for shape in dict.fromkeys(_testbed_shape(runs[name].scenario) for name in missing):
            tasks = {
                n: task for n, task in missing.items() if _testbed_shape(runs[n].scenario) == shape
            }
            for name, outcome in pool.outcomes(
                tasks,
                _at_once(*shape[:2], jobs),
                on_progress,
                lambda n: runs[n].label not in failed,
            ):
                if isinstance(outcome, SplitbedError):
                    failed.add(runs[name].label)
                yield from ((key, outcome) for key in keys[name])


def _testbed_shape(scenario: Scenario) -> tuple[str, int, int]:
    """Return (clock, devices, edges). Runs with equal shapes can reuse a testbed."""
    live = scenario.clock != "simulated"
    return scenario.clock, scenario.device_count * live, scenario.edges.count * live


def _at_once(clock: str, devices: int, jobs: int | None) -> int:
    """How many runs to make in parallel. Realtime runs measure wall time, so they run alone."""
    if clock == "realtime":
        return 1
    return jobs or math.ceil(host.cores() / min(max(devices, 1), _CORES_PER_TESTBED))


def _source(scenario: Scenario) -> str:
    data = scenario.data.model_dump_json(include={"name", "path", "arguments"})
    return "" if scenario.model_is_profile else data


def _data_digests(scenarios: list[Scenario], pool: Pool) -> dict[str, str]:
    """Hash each data source. User code runs in the pool, so it cannot disturb this process."""
    return {
        source: pool.call(partial(data_digest, scenario))
        if file_of(scenario.data.name)
        else data_digest(scenario)
        for source, scenario in {_source(config): config for config in scenarios}.items()
    }


def _read_cached(folder: Path, name: str) -> CachedRun | None:
    try:
        result = json.loads((folder / "results" / f"{name}.json").read_bytes())
    except FileNotFoundError, ValueError:
        return None
    return _to_cached_run(result, folder)


def _to_cached_run(result: Record, folder: Path) -> CachedRun:
    rounds = np.array(list(map(tuple, result["rounds"])), [(key, float) for key in _COLUMNS])
    whole = folder / "runs" / result["folder"]
    return CachedRun(
        result["summary"], rounds, whole if (whole / "summary.json").exists() else None
    )


def _make(spec: RunSpec, folder: Path, name: str, data: str) -> CachedRun:
    """Make and cache one run, in a pool worker. Retry once if it unexpectedly loses a node."""
    scenario, collector = spec.scenario, _RoundCollector(spec.scenario.clock != "simulated")
    words = re.findall(r"[a-z0-9][a-z0-9.]*", spec.label.lower())
    path = folder / "runs" / f"{'-'.join(words)[:80] or 'run'}-seed{scenario.seed}-{name[:8]}"
    _check_unchanged(identity(scenario, data), name)
    summary = _run(scenario, path, collector)
    if collector.losses.unexpected:
        summary = _run(scenario, path, collector)
    _check_unchanged(identity(scenario, data_digest(scenario)), name)
    result = {"summary": summary, "rounds": collector.rounds, "folder": path.name}
    (file := folder / "results" / f"{name}.json").parent.mkdir(exist_ok=True)
    if disturbed := disturbance(summary, collector.losses):
        file.unlink(missing_ok=True)
    else:
        replace(file, json.dumps(result).encode())
    if not spec.whole:
        shutil.rmtree(path)
    collector.flush()
    return _to_cached_run(result, folder)._replace(disturbance=disturbed)


def _run(scenario: Scenario, path: Path, collector: _RoundCollector) -> Record:
    shutil.rmtree(path, ignore_errors=True)
    collector.rounds, collector.losses = [], LostNodes()
    with reusing_testbed():
        summary = launch(scenario, "", path, None, collector).summary
        if summary["status"] != "finished":
            raise SplitbedError(summary["error"] or "it was stopped")
    if scenario.clock != "simulated":
        collector.losses.add_nodes(json.loads((path / "nodes.json").read_bytes()))
    if "lost" in summary["device_rounds"] or collector.losses.unexpected:
        end_reused_testbed()
    return summary


def _check_unchanged(now: str, before: str) -> None:
    if now != before:
        raise SplitbedError("its files or its data have changed since the sweep began; start again")


class _RoundCollector(Callback):
    """Collects each round's values, and reports progress to the pool every 0.25 s."""

    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live
        self.rounds: list[list[float | None]] = []
        self.losses = LostNodes()
        self._reported, self._quiet_until = 0, 0.0

    def round(self, record: Record) -> None:
        self.rounds.append([record[key] for key in _COLUMNS])
        if self._is_live:
            self.losses.add_round(record)
        if time.monotonic() >= self._quiet_until:
            self.flush()

    def flush(self) -> None:
        """Report the new rounds. Rounds that a retry repeats are not counted twice."""
        report_progress(more := max(len(self.rounds) - self._reported, 0))
        self._reported, self._quiet_until = self._reported + more, time.monotonic() + 0.25
