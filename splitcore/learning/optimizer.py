"""PyTorch's own optimizer steps, as a function from weights to new weights."""

from collections.abc import Iterable

import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from splitcore.config.train import TrainConfig
from splitcore.learning.split_model import STATE_MARK, Weights


def fresh_state(weights: Weights, names: Iterable[str], train: TrainConfig) -> Weights:
    """The optimizer's state before its first step. It takes no memory until it is stepped."""
    state = {}
    for name in names:
        for slot in train.state_slots:
            state[name + STATE_MARK + slot] = weights[name].new_zeros(()).expand_as(weights[name])
        if train.optimizer != "sgd":
            state[name + STATE_MARK + "step"] = torch.zeros((), device=weights[name].device)
    return state


def optimizer_step(weights: Weights, gradients: Weights, train: TrainConfig, lr: float) -> Weights:
    """New values and state for the weights that have a gradient. The old tensors may be shared.

    The gradients are used up.
    """
    if not (train.state_slots or train.weight_decay):
        return {
            n: torch.add(weights[n].detach(), g, alpha=-lr, out=g) for n, g in gradients.items()
        }
    fresh = fresh_state(weights, gradients, train)
    old = fresh | weights
    new = {name: old[name].detach().clone() for name in (*gradients, *fresh)}

    def each(slot: str) -> list[torch.Tensor]:
        return [new[name + STATE_MARK + slot] for name in gradients]

    values, slopes = [new[name] for name in gradients], list(gradients.values())
    if train.optimizer == "sgd":
        sgd(
            values,
            slopes,
            [*each("momentum_buffer")] if train.momentum else [],
            lr=lr,
            momentum=train.momentum,
            weight_decay=train.weight_decay,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            foreach=False,
        )
    else:
        adam(
            values,
            slopes,
            each("exp_avg"),
            each("exp_avg_sq"),
            [],
            each("step"),
            lr=lr,
            beta1=train.betas[0],
            beta2=train.betas[1],
            eps=train.eps,
            weight_decay=train.weight_decay,
            decoupled_weight_decay=train.optimizer == "adamw",
            amsgrad=False,
            maximize=False,
            foreach=False,
        )
    return new
