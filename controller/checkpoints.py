"""A run between two rounds, as named files, and when the next one is due.

Data order needs no state: each batch is drawn from the seed, the device and the round.
"""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.numpy

from controller.freezing import Freezer, Thawer
from splitcore.errors import SplitbedError
from splitcore.scenario import Scenario

FORMAT = 2
_STATE, _ARRAYS = "state.json", "arrays.safetensors"
_RESTING = 25
"""By the clock, a run goes on at least this many times as long as its last checkpoint took."""


class Checkpoint(NamedTuple):
    facts: dict[str, Any]
    """Plain values, which a client may read too."""
    frozen: Any
    arrays: bytes
    nodes: Mapping[str, bytes]
    """Safetensors files, by node."""

    @classmethod
    def of(cls, facts: dict[str, Any], state: Any, nodes: Mapping[str, bytes]) -> Checkpoint:
        frozen = (freezer := Freezer()).freeze(state)
        return cls(facts, frozen, safetensors.numpy.save(freezer.arrays), nodes)

    @classmethod
    def from_files(cls, files: dict[str, bytes]) -> Checkpoint:
        facts, arrays = json.loads(files.pop(_STATE)), files.pop(_ARRAYS)
        if facts["format"] > FORMAT:
            raise SplitbedError("the checkpoint is of a later splitbed; upgrade to resume it")
        if facts["format"] == 1:
            _migrate_format_1(facts)
        nodes = {name.removesuffix(".safetensors"): content for name, content in files.items()}
        return cls(facts, facts.pop("state"), arrays, nodes)

    def files(self) -> dict[str, bytes]:
        state = json.dumps({**self.facts, "format": FORMAT, "state": self.frozen}).encode()
        nodes = {f"{node}.safetensors": content for node, content in self.nodes.items()}
        return {_STATE: state, _ARRAYS: self.arrays} | nodes

    def thawed(self, fresh: Any) -> Any:
        return Thawer(safetensors.numpy.load(self.arrays)).thaw(self.frozen, fresh)


def _migrate_format_1(facts: dict[str, Any]) -> None:
    """A simulation took FLOPs over speed whatever `emulation.compute` said, and still must."""
    simulated = facts["scenario"]["clock"] == "simulated"
    facts["compute"] = "modelled" if simulated else facts["scenario"]["emulation"]["compute"]
    kind, _, estimator = dict(facts["state"][2])["estimator"]
    if kind == "object" and estimator[0] == "controller.estimators.adaptive":
        estimator[2][2] = [pair for pair in estimator[2][2] if pair[0] != "_work"]


class Timer:
    def __init__(self, scenario: Scenario) -> None:
        self._every, self._last_round = scenario.checkpoint_every, scenario.rounds
        self.saved(0.0)

    def is_due(self, round_number: int) -> bool:
        if not self._every or round_number == self._last_round:
            return False
        if isinstance(self._every, int):
            return round_number % self._every == 0
        return time.monotonic() >= self._due_at

    def saved(self, took_s: float) -> None:
        self._due_at = time.monotonic() + max(self._every, _RESTING * took_s)
