"""Applies a scenario's codecs to the named tensors that cross a link.

An encoded tensor's parts are sent as NAME@0, NAME@1 and so on. NAME itself is a placeholder with
zero rows, which costs no bytes and carries the shape, the dtype and `requires_grad`.
"""

import itertools
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor

from splitcore import plugins
from splitcore.codecs.builtin import CODECS, Codec, Int8, Lossless
from splitcore.config.fields import PluginSpec
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.learning.split_model import Weights
from splitcore.learning.stage import LABELS, LOSS_FRACTION, Tensors
from splitcore.schedule.profile import CodecCost
from splitcore.usercode import UserFiles

RESIDUAL = "@residual"
"""Suffix for a weight's error-feedback residual: what the codec has so far dropped."""

_TOO_LARGE = 1e30
"""Tensors with values this large (masks, or a diverged model's) are sent unencoded."""


class CodecSet:
    """A scenario's codecs, one per tensor kind: activations, gradients and updates."""

    def __init__(self, scenario: Scenario, files: UserFiles) -> None:
        self._files = files
        codecs = {
            kind: plugins.make("codec", choice, CODECS, files)
            for kind, choice in scenario.codec.by_tensor_kind.items()
        }
        self._codecs: dict[str, Codec] = {
            kind: codec for kind, codec in codecs.items() if not isinstance(codec, Lossless)
        }
        by_tensor_kind = scenario.codec.by_tensor_kind
        self.identities = {kind: _identity(by_tensor_kind[kind], files) for kind in self._codecs}
        """For each lossy tensor kind: the codec's name and options, and a hash of its code."""

    def encode(self, kind: str, tensors: Tensors) -> Tensors:
        """Encode the tensors that require a gradient or, if none does, all floats. Never labels."""
        floats = [n for n, t in tensors.items() if t.is_floating_point() and n not in _EXACT]
        return self._encode_tensors(
            kind, tensors, [n for n in floats if tensors[n].requires_grad] or floats
        )

    def decode(self, kind: str, received: Tensors) -> Tensors:
        tensors = {}
        for name, tensor in received.items():
            if f"{name}@0" in received:
                tensors[name] = self._decode_tensor(kind, name, received)
            elif "@" not in name:
                tensors[name] = tensor
        return tensors

    def encode_update(
        self, new: Weights, old: Weights, trainable: Collection[str], residuals: Weights
    ) -> tuple[Tensors, Weights]:
        """Encode the change in the trainable weights. Also return the new residuals, if the
        codec uses error feedback. Buffers and optimizer state are sent unencoded.
        """
        changes = {
            n: new[n] - old[n].detach() + residuals.get(n + RESIDUAL, 0)
            for n in new
            if n in trainable
        }
        coded = self._encode_tensors("updates", new | changes, changes)
        if not getattr(self._codecs["updates"], "feedback", False):
            return coded, {}
        decoded = self.decode("updates", coded)
        return coded, {name + RESIDUAL: change - decoded[name] for name, change in changes.items()}

    def decode_update(self, received: Tensors, old: Weights, trainable: Collection[str]) -> Weights:
        decoded = self.decode("updates", received)
        return {name: old[name] + t if name in trainable else t for name, t in decoded.items()}

    def codec_costs(self, device: torch.device | None = None) -> Mapping[str, CodecCost]:
        """Find each lossy codec's cost by encoding a trial tensor, which also warms it up."""
        trial = torch.randn(16, 16, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
        found = {}
        for kind, codec in self._codecs.items():
            with (
                self._files.wrap_user_errors(f"trying the codec for {kind}"),
                torch.random.fork_rng([]),
            ):
                coded = self.encode(kind, {"": trial})
                self.decode(kind, coded)
                size = sum(part.nbytes for part in coded.values()) / trial.numel()
                encode, decode = map(float, getattr(codec, "work", Int8.work))
                found[kind] = CodecCost(size, encode, decode, self.identities[kind][0])
        return found

    def _encode_tensors(self, kind: str, tensors: Tensors, chosen: Collection[str]) -> Tensors:
        coded = dict(tensors)
        for name in chosen:
            if not _is_encodable(values := (tensor := tensors[name]).detach()):
                continue
            parts = self._codecs[kind].encode(values.float())
            if not (
                isinstance(parts, list | tuple)
                and parts
                and all(isinstance(part, Tensor) for part in parts)
            ):
                raise SplitbedError(
                    "codec: encode must return a list of tensors, all that it sends"
                )
            coded[name] = values.new_empty(0, *values.shape).requires_grad_(tensor.requires_grad)
            coded.update((f"{name}@{i}", part.detach()) for i, part in enumerate(parts))
        return coded

    def _decode_tensor(self, kind: str, name: str, received: Tensors) -> Tensor:
        placeholder, keys = received[name], (f"{name}@{index}" for index in itertools.count())
        parts = [received[key] for key in itertools.takewhile(received.__contains__, keys)]
        tensor = self._codecs[kind].decode(parts, shape := placeholder.shape[1:])
        if not isinstance(tensor, Tensor) or tensor.shape != shape:
            raise SplitbedError(f"codec: decode must return a tensor of shape {tuple(shape)}")
        return tensor.to(placeholder).detach().requires_grad_(placeholder.requires_grad)


_EXACT = LABELS, LOSS_FRACTION


def _identity(choice: PluginSpec, files: UserFiles) -> tuple[str, str]:
    options = (f"{key}={value}" for key, value in sorted(choice.options.items()))
    return " ".join([Path(choice.name).name, *options]), files.digest(choice.name)


def _is_encodable(values: Tensor) -> bool:
    if values.is_complex() or not values.numel():
        return False
    low, high = values.aminmax()
    return -_TOO_LARGE < low.item() <= high.item() < _TOO_LARGE
