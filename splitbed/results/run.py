"""`Run`: a run folder as tables, a model and figures, each loaded on first use."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure
lazy from safetensors import safe_open
lazy from torch import Tensor, nn

from splitbed.results.reader import Record, read_rounds, read_summary
from splitbed.scenarios.load import read_scenario
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError, unknown
lazy from splitbed.report import figures
lazy from splitbed.results.load_model import load_model
lazy from splitcore.learning.model_file import read_state_dict


class Run:
    """A run's results. Table columns are the keys of rounds.jsonl; see docs/run-folders.md."""

    def __init__(self, path: Path) -> None:
        if not (path / "rounds.jsonl").is_file():
            raise SplitbedError(f"{path} is not a run's folder: it has no rounds.jsonl")
        read_summary(path)  # raises if the format is newer than this version's
        self.path = path.absolute()

    def __repr__(self) -> str:
        summary = self.summary
        facts = [f"{summary['status']} after {summary['rounds']} rounds" if summary else "unended"]
        if summary.get("accuracy") is not None:
            facts.append(f"accuracy {summary['accuracy']:.1%}")
        return f"<Run {self.path.name}: {', '.join(facts)}>"

    @property
    def summary(self) -> Record:
        """The contents of summary.json, or {} if the run has not ended."""
        return read_summary(self.path)

    @cached_property
    def scenario(self) -> Scenario:
        return read_scenario(str(self.path / "scenario.yaml"))

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each round. Nested keys are joined, as in `spent.up_s`."""
        return _table(_without(line, "devices", "edges") for line in self._lines())

    @cached_property
    def devices(self) -> pd.DataFrame:
        """A row for each device in each round."""
        return _table(
            {"round": line["round"], **_without(device, "steps")}
            | {"cuts": device["cuts"] and tuple(device["cuts"])}
            for line in self._lines()
            for device in line["devices"]
        )

    @cached_property
    def edges(self) -> pd.DataFrame:
        """A row for each edge in each round."""
        return _table(
            {"round": line["round"], **edge} for line in self._lines() for edge in line["edges"]
        )

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each computation and transfer of each device."""
        return pd.DataFrame(
            {"round": line["round"], "device": device["id"], **step}
            for line in self._lines()
            for device in line["devices"]
            for step in device["steps"]
        )

    @cached_property
    def figures(self) -> Mapping[str, Figure]:
        """The report's charts, by name."""
        return figures(self.path)

    def weights(self, node: str | None = None) -> dict[str, Tensor]:
        """The trained `state_dict`: the main one, or a node's if the run saved one for it."""
        return read_state_dict(self._model_file(node))

    def _model_file(self, node: str | None) -> Path:
        """Return the file with `node`'s model: the main file only if it holds that model."""
        if not (main := self.path / "model.safetensors").exists():
            why = "it is a simulation" if self.scenario.clock == "simulated" else "it saved none"
            raise SplitbedError(f"{self.path} has no model: {why}")
        if node is None:
            return main
        nodes = {e["id"]: e["status"] for e in json.loads((self.path / "nodes.json").read_bytes())}
        if node not in nodes:
            raise SplitbedError(unknown("node", node, nodes))
        with safe_open(main, "np") as opened:
            owner = opened.metadata()["owner"]
        files = {owner: main} | {f.name.split(".")[1]: f for f in self.path.glob("model.*-*.*")}
        if node in files:
            return files[node]
        if owner.startswith("edge") and node != "controller":  # devices have no private parts
            if node.startswith("device"):
                file = main if len(files) == 1 else files.get(self._last_edge(node))
            else:
                agrees = len(files) == 1 and nodes[node] == "ok" and not self._is_stale(node)
                file = main if agrees else None
            if file:
                return file
        raise SplitbedError(
            f"{self.path} has no model of {node}; it has those of {', '.join(sorted(files))}"
        )

    def _last_edge(self, device: str) -> str:
        """The edge whose model a device would fetch next, or "" if the device never had an edge."""
        own = (row for line in self._lines() for row in line["devices"] if row["id"] == device)
        edges = [row["edge"] for row in own if row["placed"]]
        return str(edges[-1]) if edges else ""

    def _is_stale(self, edge: str) -> bool:
        """Whether the edge was lost in the last round, or had returned but not caught up."""
        return any(
            row["status"] == "lost" or (row.get("catching_up") and not row["received"])
            for line in deque(self._lines(), maxlen=1)
            for row in line["edges"]
            if row["id"] == edge
        )

    def model(self, node: str | None = None) -> nn.Module:
        """The module with those weights, in evaluation mode. This runs the folder's `code/`."""
        return load_model(self.scenario, self._model_file(node), self.summary["data"])

    def _lines(self) -> Iterator[Record]:
        return (record for _, record in read_rounds(self.path))


def _without(row: Record, *keys: str) -> Record:
    return {key: value for key, value in row.items() if key not in keys}


def _table(rows: Iterable[Record]) -> pd.DataFrame:
    """Build a table. Empty columns are given type float, so that arithmetic on them gives NaN."""
    table = pd.json_normalize(list(rows))
    return table.astype(dict.fromkeys(table.columns[table.isna().all()], float))
