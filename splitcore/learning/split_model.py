"""A model as a chain of blocks that compute on whichever weights they are handed.

Weights live outside the modules, in dicts under their `state_dict` names, and a step makes new
tensors. So many devices can share one copy, and dropping a late device's work is dropping a dict.
Optimizer state lives in the same dicts, as NAME#SLOT, and so goes wherever its weight goes. So does
a module's other state: buffers outside its `state_dict`, extra state, and attributes that change.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from splitcore.arrays import Ints
from splitcore.data.dataset import IGNORED, Samples
from splitcore.learning.compute_device import ComputeDevice
from splitcore.learning.losses import Loss, class_weights, module_of
from splitcore.learning.model_spec import ModelSpec
from splitcore.learning.state.encoding import ATTRIBUTES, EXTRA_STATE, is_encoded
from splitcore.learning.state.module_state import (
    StateTable,
    evaluating,
    has_extra_state,
    has_hooks,
    qualified,
)
from splitcore.schedule.schemes import Blocks

Weights = dict[str, Tensor]
Value = Tensor | tuple[Tensor, ...]
"""What one block hands to the next."""

STATE_MARK = "#"

_SMALL_BUFFER_BYTES = 4096
"""A larger buffer outside the `state_dict` travels only if it was seen to change."""

_Slot = tuple[Any, str, str]
"""A module's table of parameters or buffers, a key in it, and the weight that belongs there."""


def without_state(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if STATE_MARK not in name}


def precision_of(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def scores_of(output: Any) -> Any:
    """Hugging Face's models wrap theirs."""
    return getattr(output, "logits", output)


class SplitModel:
    """Not for use from two threads at once: the modules and torch's generator are shared."""

    def __init__(
        self,
        model: nn.Module,
        blocks: dict[str, nn.Module],
        loss: Loss,
        source: str = "",
        spec: ModelSpec | None = None,
    ) -> None:
        self.model, self.loss = model, loss
        self.spec = spec or ModelSpec(ignored_labels=[IGNORED])
        self.blocks, self.block_names = list(blocks.values()), list(blocks)
        self.evaluation_blocks = self.blocks
        """They differ for a traced model, whose blocks hold the mode that they were traced in."""
        self.all_blocks: Blocks = tuple(range(1, len(blocks) + 1))
        self.source = source
        """Changes whenever the code or the options that built the model do."""
        self.processor = ComputeDevice("cpu")
        own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
        state = {k: v for k, v in model.state_dict(keep_vars=True).items() if id(v) in own}
        first_name: dict[int, str] = {}
        self._aliases = {k: first_name.setdefault(id(v), k) for k, v in state.items()}
        for name, buffer in model.named_buffers():
            small = not buffer.is_sparse and buffer.nbytes <= _SMALL_BUFFER_BYTES
            if id(buffer) not in first_name and (small or name in self.spec.written):
                state[name], first_name[id(buffer)] = buffer, name
        self.initial: Weights = {name: state[name].detach() for name in first_name.values()}
        self.trainable = {name for name in self.initial if state[name].requires_grad}
        self._first_name, self._state_slots = first_name, _state_slots(model, self.spec)
        for table, key, name in (*slots for slots in self._state_slots.values()):
            self.initial[name] = table[key]
        self.outside_state_dict = [name for name in self.initial if name not in self._aliases]
        parameters = {n: state[n] for n in self.initial if isinstance(state.get(n), nn.Parameter)}
        self.buffers = self.initial.keys() - parameters.keys()
        self._originals = parameters if _runs_user_code(model, *self.blocks) else {}
        """A user's code may have hooks on these, or references to them."""
        self.rewritable = self._originals.keys() & {*self.trainable, *self.spec.written}
        """The parameters that a forward pass may change, as a constraint does."""
        self._slots = [self._slots_of(block) for block in self.blocks]
        self._model_slots = self._slots_of(model)
        self._name_sets = functools.cache(lambda blocks: frozenset(self.names(blocks)))
        self._precision = precision_of(model)

    def names(self, blocks: Iterable[int]) -> list[str]:
        """The weights of these blocks. Tied weights go by their first name."""
        return list({name: None for block in blocks for _, _, name in self._slots[block - 1]})

    def select(self, weights: Weights, blocks: Iterable[int]) -> Weights:
        """These blocks' weights, with any optimizer state that they have."""
        wanted = self._name_sets(tuple(blocks))
        return {k: t for k, t in weights.items() if k.partition(STATE_MARK)[0] in wanted}

    def working_copy(self, weights: Weights, *, shared: bool = True) -> Weights:
        """Tensors to train on, with the user's hooks. Shared `weights` stay unchanged."""
        copies = {}
        for name, tensor in weights.items():
            written = shared and (name in self.buffers or name in self.rewritable)
            copy = copies[name] = tensor.detach().clone() if written else tensor.detach()
            copy.requires_grad_(name in self.trainable)
            if (original := self._originals.get(name)) is not None:
                _copy_hooks(original, copy)
        return copies

    @contextmanager
    def using(self, blocks: Iterable[int], weights: Weights) -> Iterator[None]:
        """Put weights in these blocks for a while. Buffers in `weights` change as the module's do.

        A backward pass needs this too, since a checkpointed block runs forward again in it.
        """
        with self._bound([slot for block in blocks for slot in self._slots[block - 1]], weights):
            yield

    def forward(self, blocks: Sequence[int], weights: Weights, value: Value, seed: int) -> Value:
        for block in blocks:
            # Seeded by block, so that dropout draws the same wherever the cuts fall.
            self.processor.seed(seed + block)
            with self._bound(self._slots[block - 1], weights), self.processor.stopwatch:
                value = self.blocks[block - 1](value)
        return value

    def mass(self, labels: Tensor) -> float:
        """What the loss's mean over these labels divides by. It is 0 if it ignores them all."""
        for ignored in self.spec.ignored_labels:
            labels = labels[labels != ignored]
        weights = class_weights(self.loss)
        return labels.numel() if weights is None else weights.cpu()[labels.cpu()].sum().item()

    def portions(self, labels: Sequence[Tensor]) -> list[float]:
        """Each micro-batch's part in the mean over their batch."""
        if len(labels) == 1:
            return [1]
        masses = [self.mass(each) for each in labels]
        return [mass / (sum(masses) or 1) for mass in masses]

    def part_of_loss(self, scores: Any, labels: Tensor, portion: float) -> Tensor:
        if not portion:  # every label is ignored, and their mean is not a number
            return torch.sum(scores) * 0
        return self.loss(scores, labels) if portion == 1 else self.loss(scores, labels) * portion

    @contextmanager
    def testing(self, weights: Weights) -> Iterator[None]:
        """For `predict`. The model is in evaluation mode, on a copy of whatever it could change."""
        models = self.model, *self.blocks, *self.evaluation_blocks
        slots = [slot for each in models for slot in self._slots_of(each)]
        slots = list({(id(slot[0]), slot[1]): slot for slot in slots}.values())
        copies = self.working_copy(self.initial | weights)
        with self._bound(slots, copies), evaluating(*models), torch.no_grad():
            yield

    def predict(self, samples: Tensor, seed: int) -> Any:
        """The scores of the model as its author wrote it."""
        self.processor.seed(seed)
        return scores_of(self.model(samples))

    def predict_split(
        self, value: Value, cut: int, veil: Callable[[Value], Value], seed: int
    ) -> Any:
        """The same by its blocks, with what leaves the head veiled as it was in training."""
        for number, block in enumerate(self.evaluation_blocks, 1):
            self.processor.seed(seed + number)
            value = veil(block(value)) if number == cut else block(value)
        return scores_of(value)

    def move_to(self, processor: ComputeDevice) -> None:
        """Compute there from now on."""
        self.processor = processor
        for module in self.model, *self.blocks, module_of(self.loss):
            if module is not None:
                module.to(processor.device)
        self.initial = {name: t.to(processor.device) for name, t in self.initial.items()}

    def forget_initial(self) -> None:
        """Keep only the shapes. A worker is sent the weights that it needs."""
        self.initial = {name: t.to("meta") for name, t in self.initial.items()}
        for original in self._originals.values():
            original.data = original.new_empty(0)
        for slots in self._model_slots, *self._slots:
            for table, key, name in slots:
                if not is_encoded(name):
                    table[key] = self.initial[name]

    def state_dict(self, weights: Weights) -> Weights:
        """The weights as the original model's `load_state_dict` takes them."""
        whole = self.initial | weights
        return {alias: whole[name] for alias, name in self._aliases.items()}

    def batch(self, samples: Samples, rows: Ints | slice, seed: int = 0) -> tuple[Tensor, Tensor]:
        x, y = map(torch.from_numpy, samples.batch(rows, seed))
        return self.fitted(x), self.fitted(y)

    def fitted(self, data: Tensor) -> Tensor:
        """Floats take the model's precision, so numpy's float64 suits it."""
        return data.to(self.processor.device, self._precision if data.is_floating_point() else None)

    def _slots_of(self, block: nn.Module) -> list[_Slot]:
        tensors = [
            (table, key, self._first_name[id(tensor)])
            for module in block.modules()
            for table in (module._parameters, module._buffers)
            for key, tensor in table.items()
            if id(tensor) in self._first_name
        ]
        return [*tensors, *(*self._state_slots.get(module, ()) for module in block.modules())]

    @contextmanager
    def _bound(self, slots: list[_Slot], weights: Weights) -> Iterator[None]:
        own = [table[key] for table, key, _ in slots]
        for table, key, name in slots:
            table[key] = weights[name]
        try:
            with ExitStack() as stack:
                for name in (
                    self._originals and {name for *_, name in slots} & self._originals.keys()
                ):
                    stack.enter_context(_standing_for(self._originals[name], weights[name]))
                yield
            weights.update((name, table[key]) for table, key, name in slots)
        finally:
            for (table, key, _), tensor in zip(slots, own, strict=True):
                table[key] = tensor


@contextmanager
def _standing_for(original: Tensor, weight: Tensor) -> Iterator[None]:
    """Code that kept a reference to the original parameter reads, writes and trains `weight`."""
    own, given = original.data, weight.data
    original.data = given
    try:
        yield
        if not original.is_set_to(given):
            weight.data = original.data
        if (gradient := original.grad) is not None:
            weight.grad = gradient if weight.grad is None else weight.grad + gradient
    finally:
        original.data, original.grad = own, None


def _copy_hooks(original: Any, copy: Any) -> None:
    vars(copy).update(vars(original))
    if copy.requires_grad:
        for hook in (original._backward_hooks or {}).values():
            copy.register_hook(hook)
        for hook in (original._post_accumulate_grad_hooks or {}).values():
            copy.register_post_accumulate_grad_hook(hook)


def _runs_user_code(*models: nn.Module) -> bool:
    """Whether anything but torch's plain layers and the built-in models' own runs in a pass."""
    return any(
        not type(module).__module__.startswith(("torch.nn.modules", "splitcore.learning.models"))
        or "forward" in vars(module)
        or getattr(module, "max_norm", None)
        or has_hooks(module)
        or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters(False))
        for model in models
        for module in model.modules()
    )


def _state_slots(model: nn.Module, spec: ModelSpec) -> dict[nn.Module, list[_Slot]]:
    slots: dict[nn.Module, list[_Slot]] = {}
    for path, module in model.named_modules():
        table, keys = StateTable(module, spec.attributes.get(path, ())), []
        if has_extra_state(module):
            with suppress(TypeError):  # such state must not change, which `find_state` checks
                table[EXTRA_STATE]
                keys.append(EXTRA_STATE)
        if keys := keys + [ATTRIBUTES] * (path in spec.attributes):
            slots[module] = [(table, key, qualified(path, key)) for key in keys]
    return slots
