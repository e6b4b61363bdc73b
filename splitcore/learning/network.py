"""A model as a chain of blocks that compute on whichever weights they are handed.

Weights live outside the modules, in dicts under their `state_dict` names, and a step makes new
tensors. So many devices can share one copy, and dropping a late device's work is dropping a dict.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from splitcore.data.dataset import Samples
from splitcore.errors import SplitbedError, unknown
from splitcore.learning.models import MODELS, Shape
from splitcore.scenario import Scenario
from splitcore.schemes import Blocks
from splitcore.usercode import UserFiles, file_of
from splitcore.world import Ints

Weights = dict[str, Tensor]
Value = Tensor | tuple[Tensor, ...]
"""What one block hands to the next."""

_Slot = tuple[dict[str, Any], str, str]
"""A module's table of parameters or buffers, a key in it, and the weight that belongs there."""


class Network:
    """Not for use from two threads at once: the modules and torch's generator are shared."""

    def __init__(self, model: nn.Sequential, source: str = "") -> None:
        self.model = model.train()
        self.source = source
        """Changes whenever the code or the options that built the model do."""
        self._blocks = list(model)
        self.block_names = list(model._modules)
        state = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
        first_name: dict[int, str] = {}
        self._aliases = {k: first_name.setdefault(id(v), k) for k, v in state.items()}
        self.initial: Weights = {name: state[name].detach() for name in first_name.values()}
        self.trainable = {name for name in self.initial if state[name].requires_grad}
        self.buffers = {name for name in self.initial if not isinstance(state[name], nn.Parameter)}
        self._slots = [_slots(block, first_name) for block in self._blocks]
        self.all_blocks: Blocks = tuple(range(1, len(self._blocks) + 1))

    def names(self, blocks: Iterable[int]) -> list[str]:
        """The weights of these blocks. Tied weights go by their first name."""
        return list({name: None for block in blocks for _, _, name in self._slots[block - 1]})

    def select(self, weights: Weights, blocks: Iterable[int]) -> Weights:
        return {name: weights[name] for name in self.names(blocks)}

    def forward(self, blocks: Sequence[int], weights: Weights, value: Value, seed: int) -> Value:
        """Run some blocks. Buffers in `weights` change as they would in the module."""
        for block in blocks:
            slots = self._slots[block - 1]
            for table, key, name in slots:
                table[key] = weights[name]
            # Seeded by block, so that dropout draws the same wherever the cuts fall.
            torch.default_generator.manual_seed(seed + block)
            value = self._blocks[block - 1](value)
            for table, key, name in slots:
                weights[name] = table[key]
        return value

    def state_dict(self, weights: Weights) -> Weights:
        """The weights as the original model's `load_state_dict` takes them."""
        whole = self.initial | weights
        return {alias: whole[name] for alias, name in self._aliases.items()}

    def batch(self, samples: Samples, rows: Ints | slice) -> tuple[Tensor, Tensor]:
        """Inputs and labels. Floats take the model's precision, so numpy's float64 suits it."""
        x, y = map(torch.from_numpy, samples.batch(rows))
        if x.is_floating_point():
            precisions = (w.dtype for w in self.initial.values() if w.is_floating_point())
            x = x.to(next(precisions, torch.float32))
        return x, y


def _slots(block: nn.Module, names: dict[int, str]) -> list[_Slot]:
    return [
        (table, key, names[id(tensor)])
        for module in block.modules()
        for table in (module._parameters, module._buffers)
        for key, tensor in table.items()
        if id(tensor) in names
    ]


def build_network(scenario: Scenario, files: UserFiles, shape: Shape, classes: int) -> Network:
    name, options = scenario.model.name, scenario.model.options
    if file_of(name):
        build, arguments = files.load(name), []
    elif name in MODELS:
        build, arguments = MODELS[name], [shape, classes]
    else:
        raise SplitbedError(f"model: {unknown('model', name, [*MODELS, 'FILE.py:FUNCTION'])}")
    torch.manual_seed(scenario.seed)
    with files.blamed("building the model"):
        model = build(*arguments, **options)
    if not isinstance(model, nn.Sequential) or type(model).forward is not nn.Sequential.forward:
        raise SplitbedError(
            f"model: {name} must return a plain nn.Sequential whose children are the blocks, "
            f"not {type(model).__name__}"
        )
    return Network(model, f"{options} {files.digest(name)}")
