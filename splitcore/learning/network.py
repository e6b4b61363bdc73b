"""A model as a chain of blocks that compute on whichever weights they are handed.

Weights live outside the modules, in dicts under their `state_dict` names, and a step makes new
tensors. So many devices can share one copy, and dropping a late device's work is dropping a dict.
Optimizer state lives in the same dicts, as NAME#SLOT, and so goes wherever its weight goes.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from splitcore.arrays import Ints
from splitcore.data.dataset import Samples
from splitcore.learning.processor import Processor
from splitcore.schemes import Blocks

Weights = dict[str, Tensor]
Value = Tensor | tuple[Tensor, ...]
"""What one block hands to the next."""
Loss = Callable[[Any, Tensor], Tensor]

STATE_MARK = "#"

_Slot = tuple[dict[str, Any], str, str]
"""A module's table of parameters or buffers, a key in it, and the weight that belongs there."""


def without_state(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if STATE_MARK not in name}


def precision_of(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def scores_of(output: Any) -> Any:
    """Hugging Face's models wrap theirs."""
    return getattr(output, "logits", output)


class Network:
    """Not for use from two threads at once: the modules and torch's generator are shared."""

    def __init__(
        self, model: nn.Module, blocks: dict[str, nn.Module], loss: Loss, source: str = ""
    ) -> None:
        self.model, self.loss = model, loss
        self.blocks, self.block_names = list(blocks.values()), list(blocks)
        self.all_blocks: Blocks = tuple(range(1, len(blocks) + 1))
        self.source = source
        """Changes whenever the code or the options that built the model do."""
        self.processor = Processor("cpu")
        state = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
        first_name: dict[int, str] = {}
        self._aliases = {k: first_name.setdefault(id(v), k) for k, v in state.items()}
        self.initial: Weights = {name: state[name].detach() for name in first_name.values()}
        self.trainable = {name for name in self.initial if state[name].requires_grad}
        self.buffers = {name for name in self.initial if not isinstance(state[name], nn.Parameter)}
        self._slots = [_slots(block, first_name) for block in self.blocks]
        self._model_slots = _slots(model, first_name)
        self._name_sets = functools.cache(lambda blocks: frozenset(self.names(blocks)))
        self._precision = precision_of(model)

    def names(self, blocks: Iterable[int]) -> list[str]:
        """The weights of these blocks. Tied weights go by their first name."""
        return list({name: None for block in blocks for _, _, name in self._slots[block - 1]})

    def select(self, weights: Weights, blocks: Iterable[int]) -> Weights:
        """These blocks' weights, with any optimizer state that they have."""
        wanted = self._name_sets(tuple(blocks))
        return {k: t for k, t in weights.items() if k.partition(STATE_MARK)[0] in wanted}

    @contextmanager
    def using(self, blocks: Iterable[int], weights: Weights) -> Iterator[None]:
        """Put weights in these blocks for a while. Buffers in `weights` change as the module's do.

        A backward pass needs this too, since a checkpointed block runs forward again in it.
        """
        with _bound([slot for block in blocks for slot in self._slots[block - 1]], weights):
            yield

    def forward(self, blocks: Sequence[int], weights: Weights, value: Value, seed: int) -> Value:
        for block in blocks:
            # Seeded by block, so that dropout draws the same wherever the cuts fall.
            self.processor.seed(seed + block)
            with _bound(self._slots[block - 1], weights):
                value = self.blocks[block - 1](value)
        return value

    def portions(self, labels: Sequence[Tensor]) -> list[float]:
        """Each micro-batch's part in the mean over their batch."""
        if len(labels) == 1:
            return [1]
        masses = [getattr(self.loss, "mass", len)(each) for each in labels]
        return [mass / total for mass in masses] if (total := sum(masses)) else [1] * len(labels)

    def part_of_loss(self, scores: Any, labels: Tensor, portion: float) -> Tensor:
        if not portion:  # every label is ignored, and their mean is not a number
            return torch.sum(scores) * 0
        return self.loss(scores, labels) if portion == 1 else self.loss(scores, labels) * portion

    def predict(self, weights: Weights, samples: Tensor) -> Any:
        """The scores of the model as its author wrote it, in evaluation mode."""
        self.model.eval()
        try:
            with torch.no_grad(), _bound(self._model_slots, self.initial | weights):
                return scores_of(self.model(samples))
        finally:
            self.model.train()

    def predict_split(
        self, weights: Weights, samples: Tensor, cut: int, veil: Callable[[Value], Value], seed: int
    ) -> Any:
        """The same by its blocks, with what leaves the head veiled as it was in training."""
        whole, modules = self.initial | weights, nn.ModuleList([self.model, *self.blocks]).eval()
        try:
            with torch.no_grad():
                sent = veil(self.forward(self.all_blocks[:cut], whole, samples, seed))
                return self.forward(self.all_blocks[cut:], whole, sent, seed)
        finally:
            modules.train()

    def move_to(self, processor: Processor) -> None:
        """Compute there from now on."""
        self.processor = processor
        for module in self.model, *self.blocks:
            module.to(processor.device)
        self.initial = {name: t.to(processor.device) for name, t in self.initial.items()}

    def forget_initial(self) -> None:
        """Keep only the shapes. A worker is sent the weights that it needs."""
        self.initial = {name: t.to("meta") for name, t in self.initial.items()}
        for slots in self._model_slots, *self._slots:
            for table, key, name in slots:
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


@contextmanager
def _bound(slots: list[_Slot], weights: Weights) -> Iterator[None]:
    own = [table[key] for table, key, _ in slots]
    for table, key, name in slots:
        table[key] = weights[name]
    try:
        yield
        weights.update((name, table[key]) for table, key, name in slots)
    finally:
        for (table, key, _), tensor in zip(slots, own, strict=True):
            table[key] = tensor


def _slots(block: nn.Module, names: dict[int, str]) -> list[_Slot]:
    return [
        (table, key, names[id(tensor)])
        for module in block.modules()
        for table in (module._parameters, module._buffers)
        for key, tensor in table.items()
        if id(tensor) in names
    ]
