"""One node's part of one device's model, for the length of a round.

Between nodes, a value is a dict of tensors. Cutting the graph loses nothing: the receiver treats
what arrives as leaves, and the gradients of those leaves resume the sender's backward pass.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from splitcore.learning.network import Network, Value, Weights
from splitcore.scenario import Train

Tensors = dict[str, Tensor]


def named(value: Value) -> Tensors:
    if isinstance(value, Tensor):
        return {"": value}
    return {str(position): tensor for position, tensor in enumerate(value)}


def _entering(inputs: Tensors) -> Value:
    # Copies, because a block may open with an in-place operation, which a leaf does not allow.
    copies = [tensor.clone() if tensor.requires_grad else tensor for tensor in inputs.values()]
    return copies[0] if "" in inputs else tuple(copies)


def stepped(weights: Weights, gradients: Weights, train: Train) -> Weights:
    """New values for the weights that have a gradient. The old tensors may be shared, and stay."""
    return {
        name: torch.add(weights[name].detach(), gradient, alpha=-train.lr)
        for name, gradient in gradients.items()
    }


class Part:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._weights: Weights = {}
        self._open_pass: tuple[Sequence[int], Tensors, Tensors] = (), {}, {}
        self._gradients: Weights = {}

    @property
    def weights(self) -> Weights:
        return {name: tensor.detach() for name, tensor in self._weights.items()}

    def adopt(self, weights: Weights) -> None:
        """Start from these weights, and leave them unchanged."""
        for name, tensor in weights.items():
            if name in self._network.buffers:
                self._weights[name] = tensor.clone()
            else:
                trainable = name in self._network.trainable
                self._weights[name] = tensor.detach().requires_grad_(trainable)

    def forward(self, blocks: Sequence[int], inputs: Tensors, seed: int) -> Tensors:
        outputs = named(self._network.forward(blocks, self._weights, _entering(inputs), seed))
        self._open_pass = blocks, inputs, outputs
        return outputs

    def backward(self, output_gradients: Tensors) -> Tensors:
        """Finish the last forward pass, and return the gradients of its inputs."""
        (blocks, inputs, outputs), self._open_pass = self._open_pass, ((), {}, {})
        roots = [outputs[name] for name in output_gradients]
        return self._differentiate(blocks, inputs, roots, list(output_gradients.values()))

    def learn(
        self, blocks: Sequence[int], inputs: Tensors, labels: Tensor, seed: int
    ) -> tuple[float, Tensors]:
        """Run the model's last blocks both ways. Returns the loss and the inputs' gradients."""
        scores = self._network.forward(blocks, self._weights, _entering(inputs), seed)
        assert isinstance(scores, Tensor)
        loss = functional.cross_entropy(scores, labels)
        return loss.item(), self._differentiate(blocks, inputs, [loss], None)

    def take_gradients(self) -> Weights:
        gradients, self._gradients = self._gradients, {}
        return gradients

    def step(self, train: Train) -> None:
        self.adopt(stepped(self._weights, self.take_gradients(), train))

    def _differentiate(
        self,
        blocks: Sequence[int],
        inputs: Tensors,
        roots: list[Tensor],
        root_gradients: list[Tensor] | None,
    ) -> Tensors:
        names = [name for name in self._network.names(blocks) if name in self._network.trainable]
        leaves = {name: tensor for name, tensor in inputs.items() if tensor.requires_grad}
        wanted = [*(self._weights[name] for name in names), *leaves.values()]
        if not roots or not wanted:
            return {}
        found: Sequence[Tensor | None] = torch.autograd.grad(
            roots, wanted, root_gradients, allow_unused=True
        )
        for name, gradient in zip(names, found, strict=False):
            if gradient is not None:
                earlier = self._gradients.get(name)
                self._gradients[name] = gradient if earlier is None else earlier + gradient
        return {n: g for n, g in zip(leaves, found[len(names) :], strict=True) if g is not None}
