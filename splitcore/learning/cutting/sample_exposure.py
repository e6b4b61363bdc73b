"""Finds the blocks whose output still exposes the raw samples. No first cut may follow those.

The model runs twice, the second time with noise on the weights that mix features. An unchanged
output has passed through no such layer, so it is only the samples reshaped, rescaled or augmented.
"""

import torch
from torch import Tensor, nn

from splitcore.learning.split_model import SplitModel, Value, Weights
from splitcore.learning.stage import named
from splitcore.learning.state.module_state import qualified

_MIXING = nn.Linear, nn.modules.conv._ConvNd, nn.Embedding, nn.EmbeddingBag, nn.RNNBase


def shows_samples(split_model: SplitModel, x: Tensor) -> list[bool]:
    """For each block, whether its output exposes the samples `x`."""
    generator, noisy = torch.Generator().manual_seed(0), dict(split_model.initial)
    for name in _mixing_weights(split_model.model, x[0].numel()) & noisy.keys():
        noise = torch.randn(noisy[name].shape, generator=generator) * 0.02
        noisy[name] = noisy[name] + noise.to(noisy[name])
    original, perturbed = (
        _outputs(split_model, split_model.initial, x),
        _outputs(split_model, noisy, x),
    )
    exposed = []
    for outputs_before, outputs_after in zip(original, perturbed, strict=True):
        unmixed = [
            one
            for one, other in zip(outputs_before, outputs_after, strict=False)
            if one.equal(other)
        ]
        exposed.append(
            len(unmixed) == len(outputs_before) or any(_could_encode(t, x) for t in unmixed)
        )
    if not all(exposed):
        # After the first weighted layer, an output may be unchanged only because it is saturated.
        start = exposed.index(False)
        exposed[start:] = [
            flag and any(_could_encode(t, x) for t in outputs_before)
            for flag, outputs_before in zip(exposed[start:], original[start:], strict=True)
        ]
    return exposed


def _mixing_weights(model: nn.Module, sample_size: int) -> set[str]:
    """The names of the weights that mix features.

    A tensor with one value per channel, or per element of a sample, only rescales and is left out.
    """
    return {
        qualified(path, key)
        for path, module in model.named_modules()
        for key, tensor in (*module.named_parameters("", False), *module.named_buffers("", False))
        if tensor.is_floating_point()
        and (
            isinstance(module, _MIXING)
            or (tensor.squeeze().dim() > 1 and tensor.numel() != sample_size)
        )
    }


def _outputs(split_model: SplitModel, weights: Weights, x: Tensor) -> list[list[Tensor]]:
    own, outputs = split_model.working_copy(weights), []
    value: Value = x.clone()
    for block in split_model.all_blocks:
        value = split_model.forward([block], own, value, seed=0)
        outputs.append([tensor.detach().clone() for tensor in named(value).values()])
    return outputs


def _could_encode(tensor: Tensor, x: Tensor) -> bool:
    """Whether `tensor` could encode the samples `x`. A mask or a table shared by all cannot."""
    if tensor.numel() == x.numel() and tensor.flatten().to(x).equal(x.flatten()):
        return True
    if tensor.numel() < x.numel() or tensor.is_floating_point() != x.is_floating_point():
        return False
    differs_by_sample = len(tensor) == len(x) and bool((tensor != tensor[0]).any())
    return differs_by_sample and len(torch.unique(tensor)) > 2
