"""A model as a sequence of blocks, which compute with the weights that the caller passes in.

Weights are kept outside the modules, in dicts keyed by their `state_dict` names, and an optimizer
step creates new tensors. So many devices can share one copy, and a late device's work is discarded
by dropping its dict. The same dicts hold optimizer state, as NAME#SLOT, and each module's other
state (buffers outside its `state_dict`, extra state, and attributes that change), so both move
between nodes with the weights.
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
"""A block's output, which is the next block's input."""

STATE_MARK = "#"

_SMALL_BUFFER_BYTES = 4096
"""A larger buffer outside the `state_dict` is sent between nodes only if training changes it."""

_Binding = tuple[Any, str, str]
"""A module's table of parameters or buffers, a key in it, and the weight that belongs there."""


def without_optimizer_state(weights: Weights) -> Weights:
    """The weights without their optimizer state."""
    return {name: tensor for name, tensor in weights.items() if STATE_MARK not in name}


def precision_of(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def scores_of(output: Any) -> Any:
    """The logits in a model's output. Hugging Face models wrap them in an object."""
    return getattr(output, "logits", output)


class SplitModel:
    """A model, its blocks (numbered from 1), its loss and its initial weights.

    Not thread-safe: the modules and torch's generator are shared.
    """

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
        """A traced model has separate ones, because a trace fixes training or evaluation mode."""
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
        self._first_name, self._state_bindings = first_name, _state_bindings(model, self.spec)
        for table, key, name in (*bindings for bindings in self._state_bindings.values()):
            self.initial[name] = table[key]
        self.outside_state_dict = [name for name in self.initial if name not in self._aliases]
        parameters = {n: state[n] for n in self.initial if isinstance(state.get(n), nn.Parameter)}
        self.buffers = self.initial.keys() - parameters.keys()
        self._originals = parameters if _runs_user_code(model, *self.blocks) else {}
        """The module's own parameters, if user code may have hooks on them or refer to them."""
        self.rewritable = self._originals.keys() & {*self.trainable, *self.spec.written}
        """The parameters that a forward pass may change, as a constraint does."""
        self._bindings = [self._bindings_of(block) for block in self.blocks]
        self._model_bindings = self._bindings_of(model)
        self._name_sets = functools.cache(lambda blocks: frozenset(self.names(blocks)))
        self._precision = precision_of(model)

    def names(self, blocks: Iterable[int]) -> list[str]:
        """The names of these blocks' weights. Tied weights are listed under their first name."""
        return list({name: None for block in blocks for _, _, name in self._bindings[block - 1]})

    def select(self, weights: Weights, blocks: Iterable[int]) -> Weights:
        """These blocks' weights, with any optimizer state that they have."""
        wanted = self._name_sets(tuple(blocks))
        return {k: t for k, t in weights.items() if k.partition(STATE_MARK)[0] in wanted}

    def working_copy(self, weights: Weights, *, shared: bool = True) -> Weights:
        """Tensors to train on, with the user's hooks.

        If `shared`, those that a forward pass may write to are cloned, so `weights` is unchanged.
        """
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
        """Temporarily bind `weights` to these blocks. Buffer updates are written to `weights`.

        A backward pass needs this too, since it reruns the forward pass of a checkpointed block.
        """
        with self._bind(
            [binding for block in blocks for binding in self._bindings[block - 1]], weights
        ):
            yield

    def forward(self, blocks: Sequence[int], weights: Weights, value: Value, seed: int) -> Value:
        for block in blocks:
            # Seeded by block, so that dropout draws the same wherever the cuts fall.
            self.processor.seed(seed + block)
            with self._bind(self._bindings[block - 1], weights), self.processor.stopwatch:
                value = self.blocks[block - 1](value)
        return value

    def loss_denominator(self, labels: Tensor) -> float:
        """The denominator of the loss's mean over these labels, or 0 if all are ignored."""
        for ignored in self.spec.ignored_labels:
            labels = labels[labels != ignored]
        weights = class_weights(self.loss)
        return labels.numel() if weights is None else weights.cpu()[labels.cpu()].sum().item()

    def loss_fractions(self, labels: Sequence[Tensor]) -> list[float]:
        """Each micro-batch's fraction of the whole batch's mean loss, given their labels."""
        if len(labels) == 1:
            return [1]
        denominators = [self.loss_denominator(micro_batch) for micro_batch in labels]
        return [count / (sum(denominators) or 1) for count in denominators]

    def scaled_loss(self, scores: Any, labels: Tensor, loss_fraction: float) -> Tensor:
        """A micro-batch's mean loss, scaled by its fraction of the whole batch's."""
        if not loss_fraction:  # every label is ignored, so the mean loss would be NaN
            return torch.sum(scores) * 0
        return (
            self.loss(scores, labels)
            if loss_fraction == 1
            else self.loss(scores, labels) * loss_fraction
        )

    @contextmanager
    def testing(self, weights: Weights) -> Iterator[None]:
        """Bind a copy of `weights` in evaluation mode, for `predict` and `predict_split`."""
        models = self.model, *self.blocks, *self.evaluation_blocks
        bindings = [binding for model in models for binding in self._bindings_of(model)]
        bindings = list({(id(binding[0]), binding[1]): binding for binding in bindings}.values())
        copies = self.working_copy(self.initial | weights)
        with self._bind(bindings, copies), evaluating(*models), torch.no_grad():
            yield

    def predict(self, samples: Tensor, seed: int) -> Any:
        """The scores of the original, uncut model."""
        self.processor.seed(seed)
        return scores_of(self.model(samples))

    def predict_split(
        self, value: Value, cut: int, protect: Callable[[Value], Value], seed: int
    ) -> Any:
        """The scores of the blocks, with `protect` applied after block `cut` as in training."""
        for number, block in enumerate(self.evaluation_blocks, 1):
            self.processor.seed(seed + number)
            value = protect(block(value)) if number == cut else block(value)
        return scores_of(value)

    def move_to(self, processor: ComputeDevice) -> None:
        """Move the modules, the loss and the initial weights to this CPU or GPU."""
        self.processor = processor
        for module in self.model, *self.blocks, module_of(self.loss):
            if module is not None:
                module.to(processor.device)
        self.initial = {name: t.to(processor.device) for name, t in self.initial.items()}

    def free_initial_weights(self) -> None:
        """Free the initial weights and keep their shapes. A worker receives the ones it needs."""
        self.initial = {name: t.to("meta") for name, t in self.initial.items()}
        for original in self._originals.values():
            original.data = original.new_empty(0)
        for bindings in self._model_bindings, *self._bindings:
            for table, key, name in bindings:
                if not is_encoded(name):
                    table[key] = self.initial[name]

    def state_dict(self, weights: Weights) -> Weights:
        """The weights as the original model's `load_state_dict` takes them."""
        whole = self.initial | weights
        return {alias: whole[name] for alias, name in self._aliases.items()}

    def batch(self, samples: Samples, rows: Ints | slice, seed: int = 0) -> tuple[Tensor, Tensor]:
        x, y = map(torch.from_numpy, samples.batch(rows, seed))
        return self.to_model_dtype(x), self.to_model_dtype(y)

    def to_model_dtype(self, data: Tensor) -> Tensor:
        """Move `data` to the compute device, and cast floats to the model's precision."""
        return data.to(self.processor.device, self._precision if data.is_floating_point() else None)

    def _bindings_of(self, block: nn.Module) -> list[_Binding]:
        tensors = [
            (table, key, self._first_name[id(tensor)])
            for module in block.modules()
            for table in (module._parameters, module._buffers)
            for key, tensor in table.items()
            if id(tensor) in self._first_name
        ]
        return [*tensors, *(*self._state_bindings.get(module, ()) for module in block.modules())]

    @contextmanager
    def _bind(self, bindings: list[_Binding], weights: Weights) -> Iterator[None]:
        own = [table[key] for table, key, _ in bindings]
        for table, key, name in bindings:
            table[key] = weights[name]
        try:
            with ExitStack() as stack:
                for name in (
                    self._originals and {name for *_, name in bindings} & self._originals.keys()
                ):
                    stack.enter_context(_aliasing(self._originals[name], weights[name]))
                yield
            weights.update((name, table[key]) for table, key, name in bindings)
        finally:
            for (table, key, _), tensor in zip(bindings, own, strict=True):
                table[key] = tensor


@contextmanager
def _aliasing(original: Tensor, weight: Tensor) -> Iterator[None]:
    """Temporarily make `original` an alias of `weight`, for user code that kept a reference to
    it."""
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
    """Whether a pass runs any code besides torch's standard layers and the built-in models."""
    return any(
        not type(module).__module__.startswith(("torch.nn.modules", "splitcore.learning.models"))
        or "forward" in vars(module)
        or getattr(module, "max_norm", None)
        or has_hooks(module)
        or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters(False))
        for model in models
        for module in model.modules()
    )


def _state_bindings(model: nn.Module, spec: ModelSpec) -> dict[nn.Module, list[_Binding]]:
    bindings: dict[nn.Module, list[_Binding]] = {}
    for path, module in model.named_modules():
        table, keys = StateTable(module, spec.attributes.get(path, ())), []
        if has_extra_state(module):
            with suppress(TypeError):  # such state must not change, which `find_state` checks
                table[EXTRA_STATE]
                keys.append(EXTRA_STATE)
        if keys := keys + [ATTRIBUTES] * (path in spec.attributes):
            bindings[module] = [(table, key, qualified(path, key)) for key in keys]
    return bindings
