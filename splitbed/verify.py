"""Comparing a finished run with the same training in plain PyTorch."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from splitbed.plain import Replay
from splitbed.preparing import prepared
from splitbed.run_files import read_rounds
from splitbed.scenario_file import read_scenario
from splitcore.errors import SplitbedError
from splitcore.scenario import Scenario


class Difference(NamedTuple):
    size: float
    where: str


class Verdict(NamedTuple):
    weights: Difference
    buffers: Difference | None
    change: float
    """The most that training moved a weight. A match means little if that is nothing."""

    def within(self, tolerance: float) -> bool:
        return all(each.size <= tolerance for each in (self.weights, self.buffers) if each)


def compare(folder: Path, given: Scenario | None = None) -> Verdict:
    """Replay the rounds that a run's folder records, and compare every model in it.

    The user's code is the folder's copy, unless the scenario is `given` as the user wrote it.
    """
    torch.set_num_threads(1)  # as in the services, since threads change the order of sums
    scenario = read_scenario(str(folder / "scenario.yaml"))
    if given:
        scenario = given.for_fleet(scenario.device_count, scenario.edges.count)
    records = [record for _, record in read_rounds(folder)]
    nodes = (node for record in records for node in (*record["devices"], *record["edges"]))
    with prepared(scenario) as workload:
        assert workload.material is not None
        with workload.material.files.blamed("training in plain PyTorch"):
            replay = Replay(scenario, workload, {node.get("restored_from") for node in nodes})
            for record in records:
                replay.play(record)

    initial = workload.material.network.model.state_dict()
    found: dict[bool, list[Difference]] = {True: [], False: []}
    change = 0.0
    lost = {
        n["id"] for n in json.loads((folder / "nodes.json").read_bytes()) if n["status"] != "ok"
    }
    lost |= {e["id"] for e in records[-1]["edges"] if e.get("catching_up") and not e["received"]}
    for owner, model in replay.models(lost).items():
        own = folder / f"model.{owner}.safetensors"
        trained = load_file(own if own.exists() else folder / "model.safetensors")
        for name, tensor in model.state_dict(keep_vars=True).items():
            if (trained[name].shape, trained[name].dtype) != (tensor.shape, tensor.dtype):
                raise SplitbedError(f"{owner}'s {name} has changed its shape or its type")
            is_weight = isinstance(tensor, torch.nn.Parameter)
            found[is_weight].append(Difference(_gap(trained[name], tensor), f"{owner}'s {name}"))
            if is_weight:
                change = max(change, _gap(trained[name], initial[name]))
    return Verdict(max(found[True]), max(found[False], default=None), change)


def _gap(one: torch.Tensor, other: torch.Tensor) -> float:
    gaps = (one.double() - other.detach().double()).abs().nan_to_num(torch.inf)
    return gaps.masked_fill(one == other, 0).max().item() if gaps.numel() else 0.0
