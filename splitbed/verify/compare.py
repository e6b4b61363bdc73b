"""Comparing a finished run with the same training in plain PyTorch."""

import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from controller.evaluation.evaluator import evaluation_batch_size
from controller.run.workload import Workload
from splitbed.results.load_workload import load_workload
from splitbed.results.reader import read_rounds, read_summary
from splitbed.scenarios.load import read_scenario
from splitbed.verify.reference import Replay
from splitbed.verify.replica import Replica
from splitcore.config.scenario import Scenario
from splitcore.data.dataset import IGNORED
from splitcore.errors import SplitbedError
from splitcore.learning.compute_device import seed_generators
from splitcore.learning.model_file import read_weights
from splitcore.learning.split_model import scores_of
from splitcore.learning.state.encoding import decode, encode, is_encoded

_TIE = 1e-4
"""If the two best scores are this close, rounding may decide the prediction."""


class Difference(NamedTuple):
    """The largest absolute difference between a run and its replay, and where it occurs."""

    size: float
    where: str


class Verdict(NamedTuple):
    """How far a run's saved models are from those of its replay."""

    weights: Difference
    buffers: Difference | None
    """Includes the modules' extra state and changing attributes."""
    accuracy: Difference | None
    """On the test set, if the run tested the models that it saved."""
    change: float
    """The largest change that training made to a weight. If it is 0, a match proves little."""

    def within(self, tolerance: float) -> bool:
        found = self.weights, self.buffers, self.accuracy
        return all(each.size <= tolerance for each in found if each)


def compare(folder: Path, given: Scenario | None = None) -> Verdict:
    """Replay the rounds that a run's folder records, and compare every model in it.

    The user's code is the folder's copy, unless the scenario is `given` as the user wrote it.
    """
    torch.set_num_threads(1)  # as in the services, since threads change the order of sums
    scenario = read_scenario(str(folder / "scenario.yaml"))
    if given:
        scenario = given.with_node_counts(scenario.device_count, scenario.edges.count)
    records = [record for _, record in read_rounds(folder)]
    nodes = (node for record in records for node in (*record["devices"], *record["edges"]))
    lost = {
        n["id"] for n in json.loads((folder / "nodes.json").read_bytes()) if n["status"] != "ok"
    }
    lost |= {e["id"] for e in records[-1]["edges"] if e.get("catching_up") and not e["received"]}
    with load_workload(scenario) as workload:
        assert workload.model_and_data is not None
        with workload.model_and_data.files.wrap_user_errors("training in plain PyTorch"):
            replay = Replay(scenario, workload, {node.get("restored_from") for node in nodes})
            for record in records:
                replay.replay_round(record)
            models = replay.models(lost)
            weights, buffers, change = _state_differences(folder, models, replay.initial)
            comparable = not (lost or scenario.privacy.clip_activations)
            tested = comparable and records[-1].get("accuracy") is not None
            accuracy = (
                _accuracy_difference(read_summary(folder), models, workload) if tested else None
            )
    return Verdict(weights, buffers, accuracy, change)


def _state_differences(
    folder: Path, models: Mapping[str, Replica], initial: Mapping[str, Tensor]
) -> tuple[Difference, Difference | None, float]:
    found: dict[bool, list[Difference]] = {True: [], False: []}
    change = 0.0
    for owner, replica in models.items():
        own = folder / f"model.{owner}.safetensors"
        # State that the run did not save has its initial value when the user loads the model.
        trained = {**initial, **read_weights(own if own.exists() else folder / "model.safetensors")}
        for name, tensor in replica.values().items():
            where, is_weight = f"{owner}'s {name}", isinstance(tensor, nn.Parameter)
            if name not in trained:
                raise SplitbedError(f"{where} is missing from the saved model")
            if is_encoded(name):
                difference = max(
                    _nested_differences(decode(trained[name]), decode(tensor)), default=0.0
                )
            elif (trained[name].shape, trained[name].dtype) != (tensor.shape, tensor.dtype):
                raise SplitbedError(f"{where} has changed its shape or its type")
            else:
                difference = _max_difference(trained[name], tensor)
            found[is_weight].append(Difference(difference, where))
            if is_weight:
                change = max(change, _max_difference(trained[name], initial[name]))
    return max(found[True]), max(found[False], default=None), change


def _accuracy_difference(
    summary: Mapping[str, Any], models: Mapping[str, Replica], workload: Workload
) -> Difference:
    """The difference between recorded and replayed accuracy, minus the fraction of tied scores."""
    scores = {owner: _accuracy(replica.model, workload) for owner, replica in models.items()}
    if all(owner.startswith("device") for owner in scores):
        recorded = {owner: summary["scores_by_device"][owner]["accuracy"] for owner in scores}
    else:
        accuracy, ties = (statistics.mean(each) for each in zip(*scores.values(), strict=True))
        scores, recorded = {"the edges": (accuracy, ties)}, {"the edges": summary["accuracy"]}
    return max(
        Difference(max(abs(recorded[owner] - accuracy) - ties, 0), f"the test of {owner}")
        for owner, (accuracy, ties) in scores.items()
    )


def _accuracy(model: nn.Module, workload: Workload) -> tuple[float, float]:
    """The fractions of test labels that are predicted correctly, and that have tied best scores."""
    assert workload.model_and_data is not None
    split_model, test = workload.model_and_data.split_model, workload.model_and_data.dataset.test
    size, right, tied = evaluation_batch_size(workload.profile), [], []
    model.eval()
    for start in range(0, len(test), size):
        x, y = split_model.batch(test, np.arange(start, min(start + size, len(test))))
        seed_generators(start)
        with torch.no_grad():
            scores = scores_of(model(x))
        counted = ~torch.isin(y, torch.tensor([IGNORED, *split_model.spec.ignored_labels]))
        right.append((scores.argmax(-1) == y)[counted])
        tied.append(((scores > scores.amax(-1, keepdim=True) - _TIE).sum(-1) > 1)[counted])
    return torch.cat(right).double().mean().item(), torch.cat(tied).double().mean().item()


def _nested_differences(one: Any, other: Any) -> Iterator[float]:
    match one, other:
        case dict(), dict() if one.keys() == other.keys():
            yield from (*_nested_differences(one[key], other[key]) for key in one)
        case (list(), list()) | (tuple(), tuple()) if len(one) == len(other):
            yield from (*_nested_differences(*pair) for pair in zip(one, other, strict=True))
        case int() | float(), int() | float():
            yield 0.0 if one == other else abs(one - other)
        case (Tensor(), Tensor()) | (np.ndarray(), np.ndarray()) if one.shape == other.shape:
            yield _max_difference(torch.as_tensor(one), torch.as_tensor(other))
        case _:
            yield 0.0 if torch.equal(encode(one), encode(other)) else torch.inf


def _max_difference(one: Tensor, other: Tensor) -> float:
    one, other = one.to_dense(), other.detach().to_dense()
    differences = (one.double() - other.double()).abs().nan_to_num(torch.inf)
    return differences.masked_fill(one == other, 0).max().item() if differences.numel() else 0.0
