"""An uncut copy of the user's model, for the reference implementation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from splitcore.config.train import TrainConfig
from splitcore.learning.state.encoding import ATTRIBUTES, EXTRA_STATE, is_encoded
from splitcore.learning.state.module_state import StateTable, has_extra_state, qualified

WeightState = dict[str, Tensor]
"""One weight's value, and whatever the optimizer keeps for it."""


class Replica:
    """One copy of the module, as the user's function returns it, with its optimizers."""

    def __init__(
        self,
        build: Callable[[], nn.Module],
        train: TrainConfig,
        attributes: Mapping[str, Sequence[str]],
    ) -> None:
        """`attributes` lists, by module, the attributes that are copied with its weights."""
        self._build, self._train, self._attributes = build, train, attributes
        self.model = build()
        self.parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self.server = torch.optim.SGD(self.parameters.values(), 1, train.server_momentum)
        self.reset_optimizer()

    def reset_optimizer(self) -> None:
        train = self._train
        options: dict[str, Any] = {"lr": train.lr, "weight_decay": train.weight_decay}
        self.optimizer: torch.optim.Optimizer
        if train.optimizer == "sgd":
            options["momentum"] = train.momentum
            self.optimizer = torch.optim.SGD(self.parameters.values(), **options)
        else:
            kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
            self.optimizer = kind(
                self.parameters.values(), betas=train.betas, eps=train.eps, **options
            )
        # torch creates this state at the first step, but a block can migrate before that.
        for parameter in self.parameters.values():
            state = {slot: torch.zeros_like(parameter) for slot in train.state_slots}
            self.optimizer.state[parameter] = state
            if train.optimizer != "sgd":
                state["step"] = torch.zeros(())

    def clone(self) -> Replica:
        """A copy made by calling the user's function, since not every module can be deep-copied."""
        clone = Replica(self._build, self._train, self._attributes)
        clone.load(self.weight_states(self.values()))
        for name, parameter in self.parameters.items():
            state = self.server.state.get(parameter, {})
            clone.server.state[clone.parameters[name]] = {k: t.clone() for k, t in state.items()}
        return clone

    def values(self) -> dict[str, Tensor]:
        """Every parameter and every buffer, and the modules' other state in encoded form."""
        values: dict[str, Tensor] = {}
        for path, module in self.model.named_modules(remove_duplicate=False):
            for key, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None:
                    values[qualified(path, key)] = tensor
        for path, module in self.model.named_modules():
            table = StateTable(module, self._attributes.get(path, ()))
            if path in self._attributes:
                values[qualified(path, ATTRIBUTES)] = table[ATTRIBUTES]
            if has_extra_state(module):
                with suppress(TypeError):
                    values[qualified(path, EXTRA_STATE)] = table[EXTRA_STATE]
        return values

    def weight_states(self, names: Iterable[str]) -> dict[str, WeightState]:
        """Each named weight, with its optimizer state."""
        values, state = self.values(), self.optimizer.state
        return {n: {"value": values[n].detach(), **state.get(values[n], {})} for n in names}

    def load(self, new: Mapping[str, WeightState]) -> None:
        """Overwrite weights, and any optimizer state that is given with them."""
        values = self.values()
        for name, state in new.items():
            if is_encoded(name):
                path, _, key = name.rpartition(".")
                table = StateTable(self.model.get_submodule(path), self._attributes.get(path, ()))
                table[key] = state["value"]
                continue
            values[name].data = state["value"].clone()
            for key, tensor in self.optimizer.state.get(values[name], {}).items():
                if key in state:
                    tensor.copy_(state[key])

    def step(self, lr: float) -> None:
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
