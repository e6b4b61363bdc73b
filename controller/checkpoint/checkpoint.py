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
_REST_FACTOR = 25
"""With a time as `checkpoint_every`, the next checkpoint waits at least this many times as long as
the last took.
"""


class Checkpoint(NamedTuple):
    """The state of a run after a round: the controller's, and each saved node's."""

    facts: dict[str, Any]
    """JSON values about the run, which a client may read too."""
    state: Any
    """The controller's state, as `Encoder` wrote it."""
    arrays: bytes
    """A safetensors file of the arrays that `state` refers to."""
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
        """The controller's state. `new` is the state of a fresh run, which format 1 needs."""
        arrays = safetensors.numpy.load(self.arrays)
        if self.facts["format"] == 1:
            return format_1.Reader(arrays).read(self.state, new)
        return plugins.decode(self.state, arrays)


def _migrate_format_1(facts: dict[str, Any]) -> None:
    """Set `compute`. Format 1's simulations were modelled whatever `emulation.compute` said."""
    simulated = facts["scenario"]["clock"] == "simulated"
    facts["compute"] = "modelled" if simulated else facts["scenario"]["emulation"]["compute"]


class Timer:
    """Decides when a checkpoint is due, by rounds or by wall time."""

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
        self._due_at = time.monotonic() + max(self._every, _REST_FACTOR * took_s)
