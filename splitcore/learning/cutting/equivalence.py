"""Checks that a sequence of blocks computes the same as the model that it was cut from.

A conversion that drops a mask or freezes a branch raises no error, but trains a different model. So
the blocks and the model run on the same samples, and must agree on outputs, gradients and buffers.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from splitcore.errors import SplitbedError
from splitcore.learning.compute_device import seed_generators
from splitcore.learning.split_model import Value, scores_of
from splitcore.learning.state.module_state import restored

HOW_TO_PASS_BLOCKS = (
    "have your function cut it: `return nn.Sequential(block1, block2, ...)`, or `return model, "
    "[block1, block2, ...]` to have the blocks checked against the model. A block takes and "
    "returns a tensor or a tuple of tensors"
)


def check(model: nn.Module, blocks: Sequence[nn.Module], samples: Tensor) -> None:
    own = set(map(id, model.parameters()))
    for number, block in enumerate(blocks, 1):
        if stray := next((n for n, p in block.named_parameters() if id(p) not in own), None):
            raise SplitbedError(f"model: block {number}'s {stray} is not a model parameter")

    def run_blocks(value: Value) -> Value:
        for block in blocks:
            # Clone, as a network transfer does, so that no memory is shared across a cut.
            value = block(value.clone() if isinstance(value, Tensor) else tuple(map(_copy, value)))
        return value

    # Two batch sizes and two seeds, since tracing can freeze either.
    for seed, batch in enumerate((samples, samples[: max(2, len(samples) - 1)])):
        with restored(model, *blocks):
            expected = _observe(model, lambda x: scores_of(model(x)), batch, seed)
        with restored(model, *blocks):
            found = _observe(model, run_blocks, batch, seed)
        for what in expected | found:
            if not (what in expected and what in found and is_close(expected[what], found[what])):
                raise SplitbedError(
                    f"model: its blocks do not compute what it does: they differ in {what}; "
                    + HOW_TO_PASS_BLOCKS
                )


def _copy(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise SplitbedError(f"model: a block returned a {type(tensor).__name__} among its tensors")
    return tensor.clone()


def _observe(
    model: nn.Module, run: Callable[[Tensor], Value], samples: Tensor, seed: int
) -> dict[str, Tensor]:
    """Run a forward and a backward pass. Return outputs, buffers, weights and gradients."""
    seed_generators(seed)
    output = run(samples.clone())
    outputs = (output,) if isinstance(output, Tensor) else output
    seen = {f"output {i}": tensor.detach() for i, tensor in enumerate(outputs, 1)}
    seen |= {f"buffer {name}": buffer.clone() for name, buffer in model.named_buffers()}
    seen |= {f"weight {name}": p.detach().clone() for name, p in model.named_parameters()}
    if roots := [tensor for tensor in outputs if tensor.requires_grad]:
        torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])
    seen |= {
        f"the gradient of {n}": p.grad for n, p in model.named_parameters() if p.grad is not None
    }
    model.zero_grad()
    return seen


def is_close(expected: Tensor, found: Tensor) -> bool:
    if expected.shape != found.shape:
        return False
    if torch.equal(expected.to_dense(), found.to_dense()):
        return True
    if not expected.is_floating_point() or not expected.numel() or expected.is_sparse:
        return False
    scale = max(expected.nan_to_num(0, 0, 0).abs().max().item(), 1e-2)
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps) * scale
    return torch.allclose(expected, found, rtol=0, atol=tolerance, equal_nan=True)
