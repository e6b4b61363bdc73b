"""PyTorch's own optimizer steps, as a function from weights to new weights."""

from collections.abc import Iterable

import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from splitcore.config.train import TrainConfig
from splitcore.learning.split_model import STATE_MARK, Weights


def fresh_state(weights: Weights, names: Iterable[str], train: TrainConfig) -> Weights:
    """The optimizer's initial state, as broadcast zeros that take no memory until the first
    step."""
    state = {}
    for name in names:
        for slot in train.state_slots:
            state[name + STATE_MARK + slot] = weights[name].new_zeros(()).expand_as(weights[name])
        if train.optimizer != "sgd":
            state[name + STATE_MARK + "step"] = torch.zeros((), device=weights[name].device)
    return state


def optimizer_step(weights: Weights, gradients: Weights, train: TrainConfig, lr: float) -> Weights:
    """Return new values and optimizer state for the weights that have a gradient.

    `weights` is left unchanged, so its tensors may be shared. `gradients` may be overwritten.
    """
    if not (train.state_slots or train.weight_decay):
        return {
            n: torch.add(weights[n].detach(), g, alpha=-lr, out=g) for n, g in gradients.items()
        }
    fresh = fresh_state(weights, gradients, train)
    old = fresh | weights
    new = {name: old[name].detach().clone() for name in (*gradients, *fresh)}

    def state_tensors(slot: str) -> list[torch.Tensor]:
        return [new[name + STATE_MARK + slot] for name in gradients]

    values, grads = [new[name] for name in gradients], list(gradients.values())
    if train.optimizer == "sgd":
        sgd(
            values,
            grads,
            [*state_tensors("momentum_buffer")] if train.momentum else [],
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
            grads,
            state_tensors("exp_avg"),
            state_tensors("exp_avg_sq"),
            [],
            state_tensors("step"),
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
