"""Moves hooks on the whole model to its first and last blocks, since training calls only blocks."""

from typing import Any

from torch import nn

from splitcore.errors import SplitbedError


def with_model_hooks(model: nn.Module, blocks: dict[str, nn.Module]) -> dict[str, nn.Module]:
    if model._backward_hooks or model._backward_pre_hooks:
        raise SplitbedError(
            "model: a backward hook on the whole model cannot run once it is split; register it "
            "on a submodule"
        )
    hooked, names = dict(blocks), list(blocks)
    if model._forward_pre_hooks:
        hooked[names[0]] = _AfterPreHooks(model, hooked[names[0]])
    if model._forward_hooks:
        hooked[names[-1]] = _BeforeHooks(model, hooked[names[-1]])
    return hooked


class _Hooked(nn.Module):
    def __init__(self, model: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.block, self._models = block, (model,)  # a tuple, so that it is not a submodule


class _AfterPreHooks(_Hooked):
    def forward(self, *args: Any) -> Any:
        (model,) = self._models
        for key, hook in model._forward_pre_hooks.items():
            if key in model._forward_pre_hooks_with_kwargs:
                args, _ = hook(model, args, {}) or (args, {})
            elif (result := hook(model, args)) is not None:
                args = result if isinstance(result, tuple) else (result,)
        return self.block(*args)


class _BeforeHooks(_Hooked):
    def forward(self, value: Any) -> Any:
        (model,), output = self._models, self.block(value)
        for key, hook in model._forward_hooks.items():
            kwargs: list[dict[str, Any]] = [{}] if key in model._forward_hooks_with_kwargs else []
            if (result := hook(model, _AbsentInput(), *kwargs, output)) is not None:
                output = result
        return output


class _AbsentInput:
    """Passed to a forward hook in place of the model's input, which the last block does not
    have."""

    def __getitem__(self, _: object) -> None:
        raise SplitbedError(
            "model: a forward hook on the whole model reads its input, which the last block does "
            "not have; register it on a submodule"
        )
