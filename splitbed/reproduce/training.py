"""Training runs for the accuracy figures. Finished runs are cached, and others are redone."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splitbed.reproduce.findings import Verdict
from splitbed.sweeps.pool import Pool
from splitbed.sweeps.runs import CachedRun, RunSpec, run_all
from splitcore.arrays import Floats, Ints
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError


class TrainingCurve(NamedTuple):
    """A run's test accuracy. `rounds`, `time_s` and `accuracy` have shape (evaluations,)."""

    rounds: Ints
    time_s: Floats
    accuracy: Floats
    participants: float
    majority_accuracy: float
    test_samples: int
    folder: Path

    @property
    def margin(self) -> float:
        """The 95% bound on the difference between two final accuracies that is due to chance.

        margin = 1.96 sqrt(2 (p (1 - p) / test_samples + jitter)), where p is the final accuracy,
        and jitter is the curve's noise variance, estimated from second differences of its second
        half.
        """
        final, bends = self.accuracy[-1], np.diff(self.accuracy[len(self.accuracy) // 2 :], 2)
        jitter = np.mean(bends**2) / 6 if len(bends) else 0.0
        return 1.96 * math.sqrt(2 * (final * (1 - final) / self.test_samples + jitter))


def if_any_learnt(
    runs: Iterable[TrainingCurve], measured: str, verdict: Verdict
) -> tuple[str, Verdict]:
    """Return the verdict unchanged, or "unclear" if no model beat the majority class."""
    if any(run.accuracy[-1] > run.majority_accuracy + run.margin for run in runs):
        return measured, verdict
    return f"{measured}; none beat the majority class", "unclear"


def data_at(root: Path | None, name: str) -> list[str]:
    """Return the setting that reads dataset `name` from `root`, or [] if it is not there."""
    if root is None or not (root / name).exists():
        return []
    return [f"data.path={json.dumps(str(root / name))}"]


def train[K: tuple[Hashable, ...]](
    scenarios: Mapping[K, Scenario], folder: Path
) -> dict[K, TrainingCurve]:
    specs = {key: RunSpec(scenario, " ".join(map(str, key))) for key, scenario in scenarios.items()}
    trained = {}
    with Pool() as pool:
        for key, outcome in run_all(specs, folder / "training", pool):
            if isinstance(outcome, SplitbedError):
                raise SplitbedError(f"{specs[key].label}: {outcome}")
            trained[key] = _read(outcome)
    return {key: trained[key] for key in scenarios}


def _read(cached: CachedRun) -> TrainingCurve:
    assert cached.folder is not None
    tested = cached.rounds[np.isfinite(cached.rounds["accuracy"])]
    return TrainingCurve(
        tested["round"].astype(int),
        tested["time_s"],
        tested["accuracy"],
        cached.rounds["participants"].mean(),
        cached.summary["majority_accuracy"],
        cached.summary["data"]["test"],
        cached.folder,
    )
