"""One node's part of one device's model, for the length of a round.

Between nodes, a value is a dict of tensors. Cutting the graph loses nothing: the receiver treats
what arrives as leaves, and the gradients of those leaves resume the sender's backward pass.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from splitcore.config.train import TrainConfig
from splitcore.learning.optimizer import optimizer_step
from splitcore.learning.split_model import SplitModel, Value, Weights
from splitcore.seeds import backward_seed

Tensors = dict[str, Tensor]

LABELS = "labels"
"""Their name beside the activations, in a scheme that sends them."""
PORTION = "portion"
"""Beside a micro-batch's labels: its part in the whole batch's loss."""


def named(value: Value) -> Tensors:
    if isinstance(value, tuple | list):
        return {str(position): tensor for position, tensor in enumerate(value)}
    return {"": value}


def _entering(inputs: Tensors) -> Value:
    # Copies, because a block may open with an in-place operation, which a leaf does not allow.
    copies = [tensor.clone() if tensor.requires_grad else tensor for tensor in inputs.values()]
    return copies[0] if "" in inputs else tuple(copies)


class _Resumed(torch.autograd.Function):
    """A scalar whose backward pass hands these gradients to the outputs that it was made from.

    Giving them to `backward` itself would import sympy, at a second and 40 MB for each worker.
    """

    @staticmethod
    def forward(context: Any, gradients: list[Tensor], *outputs: Tensor) -> Tensor:
        context.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.gradients


class Stage:
    """It runs the processor's stopwatch during what a plain training loop would compute too, and
    not during the copying and bookkeeping around that."""

    def __init__(self, split_model: SplitModel) -> None:
        self._split_model, self._stopwatch = split_model, split_model.processor.stopwatch
        self._weights: Weights = {}
        self._gradients: Weights = {}
        self._open_passes: deque[tuple[Sequence[int], Tensors, Tensors, int]] = deque()

    @property
    def weights(self) -> Weights:
        return {name: tensor.detach() for name, tensor in self._weights.items()}

    def adopt(self, weights: Weights) -> None:
        """Start from these weights, and leave them unchanged."""
        self._weights |= self._split_model.working_copy(weights)

    def forward(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        seed: int,
        then: Callable[[Tensors], Tensors] = dict,
    ) -> Tensors:
        value = self._split_model.forward(blocks, self._weights, _entering(inputs), seed)
        with self._stopwatch:
            outputs = then(named(value))
        self._open_passes.append((blocks, inputs, outputs, seed))
        return outputs

    def backward(self, output_gradients: Tensors) -> Tensors:
        """Finish the oldest forward pass, and return the gradients of its inputs."""
        blocks, inputs, outputs, seed = self._open_passes.popleft()
        roots = [outputs[name] for name in output_gradients]
        return self._differentiate(blocks, inputs, roots, list(output_gradients.values()), seed)

    def learn(
        self, blocks: Sequence[int], inputs: Tensors, labels: Tensor, seed: int, portion: float = 1
    ) -> tuple[Tensors, float | None]:
        """Run the model's last blocks both ways. Returns the inputs' gradients and the loss.

        There is no loss, and the gradients are zero, if every label is ignored.
        """
        portion = portion if self._split_model.mass(labels) else 0
        scores = self._split_model.forward(blocks, self._weights, _entering(inputs), seed)
        with self._stopwatch:
            loss = self._split_model.part_of_loss(scores, labels, portion)
        gradients = self._differentiate(blocks, inputs, [loss], None, seed)
        return gradients, loss.item() if portion else None

    def take_gradients(self) -> Weights:
        """The sums so far, each in memory of its own, which a step may overwrite."""
        gradients, self._gradients = self._gradients, {}
        return gradients

    def step(self, train: TrainConfig, lr: float) -> None:
        with self._stopwatch:
            weights = optimizer_step(self._weights, self.take_gradients(), train, lr)
        self._weights |= self._split_model.working_copy(weights, shared=False)

    def _differentiate(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        roots: list[Tensor],
        given: list[Tensor] | None,
        seed: int,
    ) -> Tensors:
        if not any(root.requires_grad for root in roots):
            return {}
        resumed: Any = _Resumed.apply
        start = roots if given is None else resumed(given, *roots)
        self._split_model.processor.seed(backward_seed(seed, max(blocks, default=0)))
        with self._split_model.using(blocks, self._weights), self._stopwatch:
            torch.autograd.backward(start)
        gradients = {name: t.grad for name, t in inputs.items() if t.grad is not None}
        self._add_up({gradient.untyped_storage().data_ptr() for gradient in gradients.values()})
        return gradients

    def _add_up(self, taken: set[int]) -> None:
        """Autograd can hand out views, of an input's gradient or of another weight's."""
        for name, weight in self._weights.items():
            if (gradient := weight.grad) is None:
                continue
            weight.grad = None
            if gradient.is_sparse:  # from an embedding; neither a mean nor Adam takes one
                gradient = gradient.to_dense()
            memory = gradient.untyped_storage().data_ptr()
            if name in self._gradients:
                with self._stopwatch:
                    self._gradients[name] += gradient
            else:
                self._gradients[name] = gradient.clone() if memory in taken else gradient
                taken.add(memory)
