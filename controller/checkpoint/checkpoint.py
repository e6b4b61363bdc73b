"""A run between two rounds, as named files, and when the next one is due.

Data order needs no state: each batch is drawn from the seed, the device and the round.
"""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.numpy

from controller.checkpoint import format_1
from controller.checkpoint.plugin_state import PluginState
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError

FORMAT = 2
_STATE, _ARRAYS = "state.json", "arrays.safetensors"
_RESTING = 25
"""By the clock, a run goes on at least this many times as long as its last checkpoint took."""


class Checkpoint(NamedTuple):
    facts: dict[str, Any]
    """Plain values, which a client may read too."""
    state: Any
    """The controller's, encoded."""
    arrays: bytes
    nodes: Mapping[str, bytes]
    """Safetensors files, by node."""

    @classmethod
    def of(
        cls,
        facts: dict[str, Any],
        state: Mapping[str, Any],
        plugins: PluginState,
        nodes: Mapping[str, bytes],
    ) -> Checkpoint:
        encoded, arrays = plugins.encode(state)
        return cls(facts | {"format": FORMAT}, encoded, safetensors.numpy.save(arrays), nodes)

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
        state = json.dumps({**self.facts, "state": self.state}).encode()
        nodes = {f"{node}.safetensors": content for node, content in self.nodes.items()}
        return {_STATE: state, _ARRAYS: self.arrays} | nodes

    def decoded(self, plugins: PluginState, new: Mapping[str, Any]) -> Any:
        """The controller's state. `new` is that of a run that has not begun."""
        arrays = safetensors.numpy.load(self.arrays)
        if self.facts["format"] == 1:
            return format_1.Reader(arrays).read(self.state, new)
        return plugins.decode(self.state, arrays)


def _migrate_format_1(facts: dict[str, Any]) -> None:
    """A simulation took FLOPs over speed whatever `emulation.compute` said, and still must."""
    simulated = facts["scenario"]["clock"] == "simulated"
    facts["compute"] = "modelled" if simulated else facts["scenario"]["emulation"]["compute"]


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
