"""A stage: the blocks of one device's model that one node trains during a round.

Activations cross a cut as a dict of tensors. The receiver treats them as autograd leaves, and their
gradients resume the sender's backward pass, so the result equals that of the uncut model.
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
"""The key of the labels among the activations, in a scheme that sends them."""
LOSS_FRACTION = "portion"
"""The key, sent with a micro-batch's labels, of its fraction of the whole batch's loss."""


def named(value: Value) -> Tensors:
    """A block's output as a dict: "" for a single tensor, and "0", "1", ... for a tuple."""
    if isinstance(value, tuple | list):
        return {str(position): tensor for position, tensor in enumerate(value)}
    return {"": value}


def _block_input(inputs: Tensors) -> Value:
    # Copies, because a block may open with an in-place operation, which a leaf does not allow.
    copies = [tensor.clone() if tensor.requires_grad else tensor for tensor in inputs.values()]
    return copies[0] if "" in inputs else tuple(copies)


class _InjectGradients(torch.autograd.Function):
    """A scalar whose backward pass feeds the given gradients into `outputs`.

    Passing them to `backward` directly would import sympy, which costs each worker 1 s and 40 MB.
    """

    @staticmethod
    def forward(context: Any, gradients: list[Tensor], *outputs: Tensor) -> Tensor:
        context.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.gradients


class Stage:
    """One node's weights, gradients and unfinished forward passes for one device's model.

    The stopwatch runs only during work that an ordinary training loop would also do, and not during
    copying and bookkeeping.
    """

    def __init__(self, split_model: SplitModel) -> None:
        self._split_model, self._stopwatch = split_model, split_model.processor.stopwatch
        self._weights: Weights = {}
        self._gradients: Weights = {}
        self._open_passes: deque[tuple[Sequence[int], Tensors, Tensors, int]] = deque()

    @property
    def weights(self) -> Weights:
        return {name: tensor.detach() for name, tensor in self._weights.items()}

    def load_weights(self, weights: Weights) -> None:
        """Train from these weights. The caller's tensors are left unchanged."""
        self._weights |= self._split_model.working_copy(weights)

    def forward(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        seed: int,
        then: Callable[[Tensors], Tensors] = dict,
    ) -> Tensors:
        """Run `blocks`, apply `then` to their output, and keep the graph for `backward`."""
        value = self._split_model.forward(blocks, self._weights, _block_input(inputs), seed)
        with self._stopwatch:
            outputs = then(named(value))
        self._open_passes.append((blocks, inputs, outputs, seed))
        return outputs

    def backward(self, output_gradients: Tensors) -> Tensors:
        """Backpropagate the oldest unfinished forward pass. Return its inputs' gradients."""
        blocks, inputs, outputs, seed = self._open_passes.popleft()
        roots = [outputs[name] for name in output_gradients]
        return self._backpropagate(blocks, inputs, roots, list(output_gradients.values()), seed)

    def forward_backward(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        labels: Tensor,
        seed: int,
        loss_fraction: float = 1,
    ) -> tuple[Tensors, float | None]:
        """Run the last blocks forward and backward. Return the inputs' gradients and the loss.

        If every label is ignored, the loss is None and the gradients are zero.
        """
        loss_fraction = loss_fraction if self._split_model.loss_denominator(labels) else 0
        scores = self._split_model.forward(blocks, self._weights, _block_input(inputs), seed)
        with self._stopwatch:
            loss = self._split_model.scaled_loss(scores, labels, loss_fraction)
        gradients = self._backpropagate(blocks, inputs, [loss], None, seed)
        return gradients, loss.item() if loss_fraction else None

    def take_gradients(self) -> Weights:
        """Return and reset the accumulated gradients. They share no memory with others."""
        gradients, self._gradients = self._gradients, {}
        return gradients

    def step(self, train: TrainConfig, lr: float) -> None:
        """Take one optimizer step on the accumulated gradients."""
        with self._stopwatch:
            weights = optimizer_step(self._weights, self.take_gradients(), train, lr)
        self._weights |= self._split_model.working_copy(weights, shared=False)

    def _backpropagate(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        roots: list[Tensor],
        root_gradients: list[Tensor] | None,
        seed: int,
    ) -> Tensors:
        if not any(root.requires_grad for root in roots):
            return {}
        inject: Any = _InjectGradients.apply
        start = roots if root_gradients is None else inject(root_gradients, *roots)
        self._split_model.processor.seed(backward_seed(seed, max(blocks, default=0)))
        with self._split_model.using(blocks, self._weights), self._stopwatch:
            torch.autograd.backward(start)
        gradients = {name: t.grad for name, t in inputs.items() if t.grad is not None}
        self._accumulate_gradients(
            {gradient.untyped_storage().data_ptr() for gradient in gradients.values()}
        )
        return gradients

    def _accumulate_gradients(self, taken: set[int]) -> None:
        """Add each weight's gradient to its sum.

        Autograd may return a view of an input's or another weight's gradient. So a gradient whose
        storage address is in `taken` is cloned.
        """
        for name, weight in self._weights.items():
            if (gradient := weight.grad) is None:
                continue
            weight.grad = None
            if gradient.is_sparse:  # from an embedding; averaging and Adam need it dense
                gradient = gradient.to_dense()
            address = gradient.untyped_storage().data_ptr()
            if name in self._gradients:
                with self._stopwatch:
                    self._gradients[name] += gradient
            else:
                self._gradients[name] = gradient.clone() if address in taken else gradient
                taken.add(address)
