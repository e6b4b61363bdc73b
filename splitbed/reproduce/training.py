"""Live runs for the figures of accuracy. Finished runs are kept, and others are redone."""

import json
import math
import shutil
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from splitbed.launch import launch, make_job
from splitbed.progress import Tally
from splitbed.reproduce.findings import Verdict
from splitbed.reproduce.trials import identity
from splitbed.run_folder import Record, RunFolder
from splitcore.arrays import Floats, Ints
from splitcore.errors import SplitbedError
from splitcore.interrupt import Interrupted
from splitcore.scenario import Scenario

Key = TypeVar("Key", bound=tuple[Hashable, ...])


class Trained(NamedTuple):
    """The first three are by evaluated round."""

    rounds: Ints
    time_s: Floats
    accuracy: Floats
    participants: float
    majority_accuracy: float
    test_samples: int
    folder: Path

    @property
    def margin(self) -> float:
        """How far two such accuracies may differ by chance, 19 times in 20.

        Chance is the test set's draw and the curve's jitter, which second differences measure.
        """
        final, bends = self.accuracy[-1], np.diff(self.accuracy[len(self.accuracy) // 2 :], 2)
        jitter = np.mean(bends**2) / 6 if len(bends) else 0.0
        return 1.96 * math.sqrt(2 * (final * (1 - final) / self.test_samples + jitter))


def if_any_learnt(runs: Iterable[Trained], measured: str, verdict: Verdict) -> tuple[str, Verdict]:
    """A ranking of models that have learnt nothing is no finding."""
    if any(run.accuracy[-1] > run.majority_accuracy + run.margin for run in runs):
        return measured, verdict
    return f"{measured}; none beat the majority class", "unclear"


def data_at(root: Path | None, name: str) -> list[str]:
    """The setting that reads a dataset from the user's folder of them, if it is there."""
    if root is None or not (root / name).exists():
        return []
    return [f"data.path={json.dumps(str(root / name))}"]


def train(scenarios: Mapping[Key, Scenario], folder: Path) -> dict[Key, Trained]:
    places = {}
    for key, scenario in scenarios.items():
        name = "-".join(
            (*map(str, key), identity(scenario)[:8], make_job(scenario).data_fingerprint[:8])
        )
        places[key] = folder / "training" / name.replace(" ", "-").lower()
    missing = [key for key in scenarios if not _finished(places[key])]
    total = sum(scenario.rounds for scenario in scenarios.values())
    with Tally(
        "training rounds", total, total - sum(scenarios[k].rounds for k in missing)
    ) as tally:
        for key in missing:
            shutil.rmtree(places[key], ignore_errors=True)
            summary = launch(scenarios[key], "", places[key], None, _Counting(tally)).summary
            if summary["status"] == "interrupted":
                raise Interrupted
            if summary["status"] == "failed":
                raise SplitbedError(f"{places[key]}: {summary['error']}")
    return {key: _read(place) for key, place in places.items()}


class _Counting(NamedTuple):
    tally: Tally

    def notice(self, text: str) -> None:
        self.tally.describe(text)

    def started(self, folder: RunFolder) -> None:
        self.tally.describe(folder.path.name)

    def round(self, record: Record) -> None:
        self.tally.advance()


def _finished(folder: Path) -> bool:
    file = folder / "summary.json"
    return file.exists() and json.loads(file.read_text())["status"] == "finished"


def _read(folder: Path) -> Trained:
    keys = "round", "time_s", "accuracy", "participants"
    with (folder / "rounds.jsonl").open() as lines:
        table = np.array([[line[key] for key in keys] for line in map(json.loads, lines)], float)
    rounds, time_s, accuracy, _ = table[np.isfinite(table[:, 2])].T
    summary = json.loads((folder / "summary.json").read_text())
    test = summary["majority_accuracy"], summary["data"]["test"]
    return Trained(rounds.astype(int), time_s, accuracy, table[:, 3].mean(), *test, folder)
