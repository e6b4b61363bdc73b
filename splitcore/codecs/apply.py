"""Putting a scenario's codecs to work on the named tensors that cross a link.

A coded tensor's parts go as NAME@0, NAME@1 and so on. NAME itself goes as a stand-in with no rows,
which costs no bytes and tells the receiver its shape, its type and whether it needs a gradient.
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
from splitcore.learning.stage import LABELS, PORTION, Tensors
from splitcore.schedule.profile import CodecCost
from splitcore.usercode import UserFiles

RESIDUAL = "@residual"
"""After a weight's name: what the codec has so far left out of its updates."""

_TOO_LARGE = 1e30
"""Masks hold such values, and so does a model that has diverged. They cross as they are."""


class CodecSet:
    def __init__(self, scenario: Scenario, files: UserFiles) -> None:
        self._files = files
        made = {
            tensor_kind: plugins.make("codec", choice, CODECS, files)
            for tensor_kind, choice in scenario.codec.by_tensor_kind.items()
        }
        self._codecs: dict[str, Codec] = {
            tensor_kind: codec
            for tensor_kind, codec in made.items()
            if not isinstance(codec, Lossless)
        }
        by_tensor_kind = scenario.codec.by_tensor_kind
        self.identities = {
            tensor_kind: _identity(by_tensor_kind[tensor_kind], files)
            for tensor_kind in self._codecs
        }
        """By lossy leg: its codec's name and options, and a hash of its code."""

    def encode(self, tensor_kind: str, tensors: Tensors) -> Tensors:
        """Codes those that need a gradient or, if none does, every float. Never labels."""
        floats = [n for n, t in tensors.items() if t.is_floating_point() and n not in _EXACT]
        return self._encoded(
            tensor_kind, tensors, [n for n in floats if tensors[n].requires_grad] or floats
        )

    def decode(self, tensor_kind: str, arrived: Tensors) -> Tensors:
        tensors = {}
        for name, tensor in arrived.items():
            if f"{name}@0" in arrived:
                tensors[name] = self._decoded(tensor_kind, name, arrived)
            elif "@" not in name:
                tensors[name] = tensor
        return tensors

    def encode_update(
        self, new: Weights, old: Weights, trainable: Collection[str], residuals: Weights
    ) -> tuple[Tensors, Weights]:
        """The change in the trainable weights, and what the codec left out of it, if it says to
        feed that back. Buffers and optimizer state cross as they are."""
        changes = {
            n: new[n] - old[n].detach() + residuals.get(n + RESIDUAL, 0)
            for n in new
            if n in trainable
        }
        coded = self._encoded("updates", new | changes, changes)
        if not getattr(self._codecs["updates"], "feedback", False):
            return coded, {}
        heard = self.decode("updates", coded)
        return coded, {name + RESIDUAL: change - heard[name] for name, change in changes.items()}

    def decode_update(self, arrived: Tensors, old: Weights, trainable: Collection[str]) -> Weights:
        heard = self.decode("updates", arrived)
        return {name: old[name] + t if name in trainable else t for name, t in heard.items()}

    def codings(self, device: torch.device | None = None) -> Mapping[str, CodecCost]:
        """What each lossy leg costs, found by trying its codec. That also warms it up."""
        trial = torch.randn(16, 16, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
        found = {}
        for tensor_kind, codec in self._codecs.items():
            with (
                self._files.wrap_user_errors(f"trying the codec for {tensor_kind}"),
                torch.random.fork_rng([]),
            ):
                coded = self.encode(tensor_kind, {"": trial})
                self.decode(tensor_kind, coded)
                size = sum(part.nbytes for part in coded.values()) / trial.numel()
                encode, decode = map(float, getattr(codec, "work", Int8.work))
                found[tensor_kind] = CodecCost(
                    size, encode, decode, self.identities[tensor_kind][0]
                )
        return found

    def _encoded(self, tensor_kind: str, tensors: Tensors, chosen: Collection[str]) -> Tensors:
        coded = dict(tensors)
        for name in chosen:
            if not _fits(values := (tensor := tensors[name]).detach()):
                continue
            parts = self._codecs[tensor_kind].encode(values.float())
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

    def _decoded(self, tensor_kind: str, name: str, arrived: Tensors) -> Tensor:
        stand_in, keys = arrived[name], (f"{name}@{index}" for index in itertools.count())
        parts = [arrived[key] for key in itertools.takewhile(arrived.__contains__, keys)]
        tensor = self._codecs[tensor_kind].decode(parts, shape := stand_in.shape[1:])
        if not isinstance(tensor, Tensor) or tensor.shape != shape:
            raise SplitbedError(f"codec: decode must return a tensor of shape {tuple(shape)}")
        return tensor.to(stand_in).detach().requires_grad_(stand_in.requires_grad)


_EXACT = LABELS, PORTION


def _identity(choice: PluginSpec, files: UserFiles) -> tuple[str, str]:
    options = (f"{key}={value}" for key, value in sorted(choice.options.items()))
    return " ".join([Path(choice.name).name, *options]), files.digest(choice.name)


def _fits(values: Tensor) -> bool:
    if values.is_complex() or not values.numel():
        return False
    low, high = values.aminmax()
    return -_TOO_LARGE < low.item() <= high.item() < _TOO_LARGE
