"""A trained model as a safetensors file.

Its tensors are exactly those of the module's `state_dict`. Any other state is in its metadata.
"""

import base64
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor, nn

from splitcore.learning.split_model import SplitModel, Weights
from splitcore.learning.state.encoding import ATTRIBUTES, EXTRA_STATE, decode, encode
from splitcore.learning.state.module_state import StateTable

_EXTRA_KEY = "_extra_state"


def model_bytes(split_model: SplitModel, weights: Weights, owner: str) -> bytes:
    """The contents of the file. `owner` is the id of the node whose model this is."""
    whole, tensors = split_model.initial | weights, split_model.state_dict(weights)
    metadata = {"format": "pt", "owner": owner}
    if others := {name: whole[name] for name in split_model.outside_state_dict}:
        metadata["state"] = base64.b64encode(encode(others).numpy().tobytes()).decode()
        tensors |= {n: v for n, v in _extra_states(others).items() if isinstance(v, Tensor)}
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {n: t.clone(memory_format=torch.contiguous_format) for n, t in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def read_weights(file: Path) -> Weights:
    """Every tensor and all other state in the file, under the names that a SplitModel uses."""
    return safetensors.torch.load_file(file) | _others(file)


def read_state_dict(file: Path) -> dict[str, Any]:
    return safetensors.torch.load_file(file) | _extra_states(_others(file))


def load_into(model: nn.Module, file: Path) -> None:
    """Load the file into `model`. Extra state that the file lacks keeps its initial value."""
    built = {name: v for name, v in model.state_dict().items() if name.endswith(_EXTRA_KEY)}
    state = model.state_dict()  # for its `_metadata`, which has each module's version
    state.clear()
    state.update(built | read_state_dict(file))
    model.load_state_dict(state)
    for name, tensor in _others(file).items():
        path, _, key = name.rpartition(".")
        if key == ATTRIBUTES:
            StateTable(model.get_submodule(path))[key] = tensor
        elif key != EXTRA_STATE:
            setattr(model.get_submodule(path), key, tensor)


def _others(file: Path) -> Weights:
    """The state that is outside the `state_dict`, from the file's metadata."""
    with safe_open(file, "pt") as opened:
        text = (opened.metadata() or {}).get("state")
    if not text:
        return {}
    others: Weights = decode(torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))
    return others


def _extra_states(weights: Weights) -> dict[str, Any]:
    return {
        name.removesuffix(EXTRA_STATE) + _EXTRA_KEY: decode(tensor)
        for name, tensor in weights.items()
        if name.endswith(EXTRA_STATE)
    }
