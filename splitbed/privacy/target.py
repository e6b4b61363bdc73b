"""What is audited: a scenario with its initial model, or a run with its trained model."""

import json
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from splitbed.scenarios.load import read_scenario
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError, one_line
from splitcore.learning.model_file import read_weights
from splitcore.learning.split_model import SplitModel, Weights
from splitcore.learning.state.encoding import is_encoded
from splitcore.schedule.profile import Profile
from splitcore.schedule.schemes import SCHEMES


@dataclass(frozen=True)
class AuditTarget:
    """The scenario to audit, and its run folder if it has one."""

    scenario: Scenario
    run: Path | None

    @classmethod
    def named(cls, name: str, settings: Sequence[str]) -> AuditTarget:
        run = Path(name) if Path(name).is_dir() else None
        if run and not (run / "scenario.yaml").is_file():
            raise SplitbedError(f"{name} is no run's folder: it has no scenario.yaml")
        file = str(run / "scenario.yaml") if run else name
        scenario = read_scenario(file, settings)
        if scenario.model_is_profile:
            raise SplitbedError("model: a profile has no activations to look at; name a model")
        if not any(SCHEMES[scenario.scheme].cut_counts):
            raise SplitbedError(
                f"{scenario.scheme} makes no cut, so it sends no smashed data; to see what this "
                "model would send, add --set scheme=u-sfl"
            )
        # The simulated clock may substitute blank samples, so use the virtual clock.
        return cls(read_scenario(file, [*settings, "clock=virtual"]), run)

    @property
    def model_file(self) -> Path | None:
        """The run's trained model, or None for a scenario or a simulated run."""
        file = self.run / "model.safetensors" if self.run else None
        return file if file and file.exists() else None

    def weights(self, split_model: SplitModel) -> Weights:
        if self.model_file is None:
            return split_model.initial
        try:
            saved = read_weights(self.model_file)
        except SafetensorError as error:
            raise SplitbedError(f"cannot read {self.model_file}: {one_line(error)}") from None
        # A run of an earlier release saved only the `state_dict`.
        saved = {name: split_model.initial[name] for name in split_model.outside_state_dict} | saved
        for name, tensor in split_model.initial.items():
            resizes = name in split_model.buffers and (is_encoded(name) or not tensor.numel())
            if name not in saved or (saved[name].shape != tensor.shape and not resizes):
                raise SplitbedError(f"{self.model_file} does not fit the model, at {name}")
        return {name: saved[name] for name in split_model.initial}

    def cuts(self, profile: Profile) -> tuple[list[int], dict[int, int]]:
        """Return the legal first cuts, and a map from each legal second cut to a first cut."""
        privacy, length = self.scenario.privacy, len(profile.blocks)
        scheme = SCHEMES[self.scenario.scheme]
        allowed = profile.legal_cuts(scheme, privacy.least_head, privacy.least_tail)
        if not (legal := [cuts for cuts in allowed if cuts]):
            raise SplitbedError(
                f"a model of {length} blocks has no cut under {self.scenario.scheme} with "
                f"privacy.least_head {privacy.least_head} and least_tail {privacy.least_tail}"
            )
        used = self._first_cuts_used()
        second_cuts: dict[int, int] = {}
        for first, *rest in sorted(legal, key=lambda cuts: (-used[cuts[0]], cuts)):
            if rest:
                second_cuts.setdefault(rest[0], first)
        return sorted({cuts[0] for cuts in legal}), dict(sorted(second_cuts.items()))

    def _first_cuts_used(self) -> Counter[object]:
        """Count the first cuts in the run's last round, or else in the planner's `cuts` option."""
        if self.run:
            with suppress(OSError, ValueError), (self.run / "rounds.jsonl").open() as lines:
                (last,) = deque(lines, maxlen=1)
                return Counter(d["cuts"][0] for d in json.loads(last)["devices"] if d["cuts"])
        configured = self.scenario.planner.options.get("cuts")
        return (
            Counter(cut for cut in configured[:1] if isinstance(cut, int))
            if isinstance(configured, list)
            else Counter()
        )
