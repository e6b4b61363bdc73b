"""Builds the loss function from a scenario's `train.loss`, and finds the labels that it ignores."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from splitcore.arrays import Ints
from splitcore.config.scenario import Scenario
from splitcore.data.dataset import IGNORED
from splitcore.errors import SplitbedError, unknown
from splitcore.usercode import UserFiles, file_of

Loss = Callable[[Any, Tensor], Tensor]

_MAX_PROBED_LABELS = 64
"""A user's loss is tried on this many of the commonest labels, and on the least and greatest."""


def build_loss(scenario: Scenario, files: UserFiles) -> Loss:
    name, options = scenario.train.loss.name, scenario.train.loss.options
    if name == "cross-entropy":
        with files.wrap_user_errors("making the loss"):
            return _CrossEntropy(**options)
    if not file_of(name):
        raise SplitbedError(
            f"train.loss: {unknown('loss', name, ['cross-entropy', 'FILE.py:NAME'])}"
        )
    found = files.load(name)
    with files.wrap_user_errors("making the loss"):
        loss: Loss = (
            found(**options) if isinstance(found, type) else functools.partial(found, **options)
        )
    if (module := module_of(loss)) is not None and any(
        parameter.requires_grad for parameter in module.parameters()
    ):
        raise SplitbedError("train.loss: its parameters would never train; put them in the model")
    return loss


def module_of(loss: Loss) -> nn.Module | None:
    module = getattr(loss, "func", loss)
    return module if isinstance(module, nn.Module) else None


def class_weights(loss: Loss) -> Tensor | None:
    """The class weights, if the loss's mean divides by the sum of its labels' weights."""
    if isinstance(loss, _CrossEntropy):
        return None if loss.weight is None else torch.tensor(loss.weight, dtype=torch.float64)
    module = module_of(loss)
    return module.weight if isinstance(module, nn.CrossEntropyLoss | nn.NLLLoss) else None


def ignored_labels(loss: Loss, labels: Ints, scores: Tensor) -> list[int]:
    """The labels for which the loss has no gradient. `scores` is an example model output."""
    if isinstance(loss, _CrossEntropy):
        weightless = [label for label, weight in enumerate(loss.weight or ()) if not weight]
        return sorted({IGNORED, loss.ignore_index, *weightless})
    values, counts = np.unique(labels, return_counts=True)
    tried = {*values[np.argsort(-counts)[:_MAX_PROBED_LABELS]].tolist(), *values[[0, -1]].tolist()}
    ignored = sorted(label for label in tried if _ignores(loss, label, scores))
    # A zero gradient for every label only means that the loss is flat at these scores.
    return ignored if len(ignored) < len(tried) else []


def _ignores(loss: Loss, label: int, like: Tensor) -> bool:
    generator = torch.Generator().manual_seed(0)
    scores = (0.25 + 0.5 * torch.rand(like.shape, generator=generator)).to(like).requires_grad_()
    try:
        value = loss(scores, torch.full(like.shape[:-1], label))
        gradients = torch.autograd.grad(value, scores) if value.requires_grad else ()
    except Exception:  # training reports a broken loss, with its cause
        return False
    return not any(gradient.nan_to_num(0).any() for gradient in gradients)


@dataclass(frozen=True)
class _CrossEntropy:
    """Cross-entropy with classes on the last axis, so a sample may have one label per token."""

    label_smoothing: float = 0.0
    weight: list[float] | None = None
    ignore_index: int = IGNORED

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.ignore_index != IGNORED:
            labels = labels.masked_fill(labels == self.ignore_index, IGNORED)
        return functional.cross_entropy(
            scores.flatten(0, -2),
            labels.flatten(),
            None if self.weight is None else scores.new_tensor(self.weight),
            label_smoothing=self.label_smoothing,
        )
