"""Which blocks' outputs still show the samples, so that no first cut may follow them.

The model runs twice, the second time with noise on the weights that mix features. An output that
stays the same has been through no such layer: it is the samples reshaped, rescaled or augmented.
"""

import torch
from torch import Tensor, nn

from splitcore.learning.split_model import SplitModel, Value, Weights
from splitcore.learning.stage import named
from splitcore.learning.state.module_state import qualified

_MIXING = nn.Linear, nn.modules.conv._ConvNd, nn.Embedding, nn.EmbeddingBag, nn.RNNBase


def shows_samples(split_model: SplitModel, x: Tensor) -> list[bool]:
    """By block."""
    generator, noisy = torch.Generator().manual_seed(0), dict(split_model.initial)
    for name in _mixing_weights(split_model.model, x[0].numel()) & noisy.keys():
        noise = torch.randn(noisy[name].shape, generator=generator) * 0.02
        noisy[name] = noisy[name] + noise.to(noisy[name])
    plain, changed = _outputs(split_model, split_model.initial, x), _outputs(split_model, noisy, x)
    shown = []
    for ones, others in zip(plain, changed, strict=True):
        unmixed = [one for one, other in zip(ones, others, strict=False) if one.equal(other)]
        shown.append(len(unmixed) == len(ones) or any(_is_as_rich(t, x) for t in unmixed))
    if not all(shown):
        # Past the first weighted layer, an output may be the same because it is saturated.
        start = shown.index(False)
        shown[start:] = [
            flag and any(_is_as_rich(t, x) for t in ones)
            for flag, ones in zip(shown[start:], plain[start:], strict=True)
        ]
    return shown


def _mixing_weights(model: nn.Module, sample_size: int) -> set[str]:
    """A tensor with one value for each channel, or for each value of a sample, only rescales."""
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


def _is_as_rich(tensor: Tensor, x: Tensor) -> bool:
    """Whether a tensor could be the samples. A mask, or a table shared by all samples, is not."""
    if tensor.numel() == x.numel() and tensor.flatten().to(x).equal(x.flatten()):
        return True
    if tensor.numel() < x.numel() or tensor.is_floating_point() != x.is_floating_point():
        return False
    differs_by_sample = len(tensor) == len(x) and bool((tensor != tensor[0]).any())
    return differs_by_sample and len(torch.unique(tensor)) > 2
