"""The peak memory of a device's stage, and of an edge's bodies. See docs/costs.md.

A stage always holds its weights and their optimizer state. A forward pass adds what autograd saves.
The backward pass frees that block by block, while it adds gradients and one block's temporaries.
"""

import functools

import numpy as np

from splitcore.arrays import Floats
from splitcore.config.scenario import Scenario
from splitcore.schedule.profile import Profile
from splitcore.schedule.schemes import SCHEMES
from splitcore.schedule.steps import Resource, StepList


class MemoryModel:
    """Predicts peak memory, in bytes, from a profile and a step list."""

    def __init__(self, scenario: Scenario, profile: Profile) -> None:
        self._profile, self._train = profile, scenario.train
        blocks, scheme = profile.blocks, SCHEMES[scenario.scheme]
        self._gradients = np.array([block.trainable_bytes for block in blocks], float)
        weights = np.array([block.weight_bytes for block in blocks], float)
        self._resident = weights + len(scenario.train.state_slots) * self._gradients
        self._largest = np.array([block.largest_trainable_bytes for block in blocks], float)
        self._inputs = [profile.input_bytes, *(block.output_bytes for block in blocks)]
        one_body = scheme.shared_body or scheme.takes_turns
        self._shared = self._resident if one_body else weights - self._gradients
        self._activations = functools.cache(self._activations_by_block)

    def stage_bytes(self, local_step: StepList, resource: Resource) -> float:
        """The peak of the blocks that the device or the edge computes in one local step."""
        steps = [step for step in local_step if step.resource == resource and not step.tensor_kind]
        if not (own := list({*(block - 1 for block in step.blocks) for step in steps})):
            return 0.0
        live = peak = resident = self._resident[own].sum()
        lacking = self._gradients.copy()
        for step in steps:
            rows = np.array(step.blocks) - 1
            saved, temporary = (each[rows] for each in self._activations(step.n_samples))
            held = saved.sum() + step.n_samples * self._inputs[rows[0]]
            if step.action != "backward":
                live += held
            if step.action != "forward":
                # Each block's backward pass comes after those of the later blocks.
                change = lacking[rows] - saved
                later = change.sum() - change.cumsum()
                peak = max(peak, live + (later + temporary).max())
                live += lacking[rows].sum() - held
                lacking[rows] = 0
        update = self._train.update_temporaries * self._largest[own].max()
        return float(max(peak, resident + self._gradients[own].sum() + update))

    def shared_bytes(self, body: tuple[int, ...]) -> Floats:
        """Memory that an edge holds once for all users of this body. Shape (blocks,)."""
        shared, rows = np.zeros(len(self._shared)), np.array(body, int) - 1
        shared[rows] = self._shared[rows]
        return shared

    def _activations_by_block(self, samples: int) -> tuple[Floats, Floats]:
        blocks = self._profile.blocks
        saved = [block.saved_bytes.at(samples) for block in blocks]
        temporary = [max(each.at(samples) for each in block.temporary_bytes) for block in blocks]
        return np.array(saved), np.array(temporary)


def edge_bytes(own: Floats, shared: Floats, *, takes_turns: bool) -> float:
    """An edge's peak memory. `own` has shape (devices,), and `shared` (devices, blocks).

    Devices that take turns never use the edge's memory at the same time.
    """
    if not len(own):
        return 0.0
    return float((own.max() if takes_turns else own.sum()) + shared.max(axis=0).sum())
