"""Each scheme against the few lines that a textbook gives it, with no code of splitbed's.

Every batch is a whole shard, so there is nothing to draw.
"""

import copy
import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from harness import NETS, Standing
from splitcore.config.data import DataConfig
from splitcore.config.scenario import Scenario
from splitcore.data.partition import partition

SIZES, ROUNDS = [10, 30, 60], 3
X = torch.randn(100, 1, 28, 28, generator=torch.Generator().manual_seed(1))
Y = torch.arange(100) % 10
SHARDS = [
    (X[rows], Y[rows]) for rows in partition(Y.numpy(), DataConfig(shard_sizes=SIZES), 3, seed=0)
]
ADAM = {"optimizer": "adam", "lr": 0.003, "eps": 1e-4}


def initial():
    torch.manual_seed(0)
    return runpy.run_path(NETS)["small"]()


def adam(module):
    return torch.optim.Adam(module.parameters(), lr=0.003, eps=1e-4)


def step(model, optimizer, x, y):
    optimizer.zero_grad()
    cross_entropy(model(x), y).backward()
    optimizer.step()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Three devices with shards of 10, 30 and 60 samples, and two edges."""
    folder = tmp_path_factory.mktemp("textbook")
    np.savez(folder / "x.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    with Standing() as testbed:
        for module in ["controller"] + ["edge_server"] * 2 + ["device_agent"] * 3:
            testbed.start(module)
        yield lambda scheme, rounds=ROUNDS, planner="fixed", **train: testbed.run(
            folder,
            scheme=scheme,
            rounds=rounds,
            model=f"{NETS}:small",
            data={"name": "npz", "path": "x.npz", "shard_sizes": SIZES},
            devices={"count": 3},
            planner=planner,
            train={"batch_size": 100} | train,
        )


def assert_same(weights, model):
    torch.testing.assert_close(weights, dict(model.state_dict()), atol=1e-5, rtol=0)


@pytest.mark.parametrize("scheme", ["fl", "sfl", "u-sfl", "sd-hfsl"])
def test_one_full_batch_step_on_two_edges_is_one_centralised_step(trained, scheme):
    run, model = trained(scheme, rounds=1, lr=0.5), initial()
    step(model, torch.optim.SGD(model.parameters(), 0.5), X, Y)
    assert [device["edge"] for device in run.device_rounds] == ["edge-0", "edge-1", "edge-0"]
    assert_same(run.model(), model)


@pytest.mark.parametrize("scheme", ["psl", "u-psl"])
def test_one_full_batch_step_of_a_shared_body_is_the_centralised_one(trained, scheme):
    run, model = trained(scheme, rounds=1, lr=0.5), initial()
    step(model, torch.optim.SGD(model.parameters(), 0.5), X, Y)
    assert_same({k: t for k, t in run.model().items() if k[0] in "123"}, model[1:4])


def test_server_momentum_on_full_batches_is_centralised_momentum(trained):
    run, model = trained("sd-hfsl", lr=0.5, server_momentum=0.9, schedule="cosine"), initial()
    optimizer, velocity = torch.optim.SGD(model.parameters(), 0.5), {}
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ROUNDS)
    for _ in range(ROUNDS):
        before = copy.deepcopy(model.state_dict())
        step(model, optimizer, X, Y)
        schedule.step()
        velocity = {
            k: 0.9 * velocity.get(k, 0) + before[k] - t for k, t in model.state_dict().items()
        }
        model.load_state_dict({name: before[name] - velocity[name] for name in before})
    assert_same(run.model(), model)


@pytest.mark.parametrize("scheme", ["fl", "sfl", "u-sfl", "sd-hfsl"])
def test_the_averaging_schemes_are_fedavg(trained, scheme):
    run, model = trained(scheme, local_steps=2, **ADAM), initial()
    for _ in range(ROUNDS):
        states = []
        for shard in SHARDS:
            optimizer = adam(local := copy.deepcopy(model))
            for _ in range(2):
                step(local, optimizer, *shard)
            states.append(local.state_dict())
        model.load_state_dict(
            {k: sum(s[k] * n / 100 for s, n in zip(states, SIZES, strict=True)) for k in states[0]}
        )
    assert_same(run.model(), model)


def test_sl_is_ordinary_training_on_one_shard_after_another(trained):
    run, model = trained("sl", planner=f"{NETS.parent}/planners.py:OneEdge", **ADAM), initial()
    optimizer = adam(model)
    for shard in SHARDS * ROUNDS:
        step(model, optimizer, *shard)
    assert_same(run.model(), model)


@pytest.mark.parametrize(("scheme", "end"), [("psl", 5), ("u-psl", 4)])
def test_the_parallel_schemes_step_one_body_on_the_mean_gradient(trained, scheme, end):
    run, model = trained(scheme, planner=f"{NETS.parent}/planners.py:OneEdge", **ADAM), initial()
    body = model[1:end]
    private = [copy.deepcopy(nn.ModuleList([model[:1], model[end:]])) for _ in SHARDS]
    optimizers = [adam(module) for module in (body, *private)]
    for _ in range(ROUNDS):
        for (head, tail), (x, y) in zip(private, SHARDS, strict=True):
            loss = cross_entropy(tail(body(head(x))), y)
            loss.backward(inputs=[*head.parameters(), *tail.parameters()], retain_graph=True)
            (loss * len(y) / 100).backward(inputs=list(body.parameters()))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for device, (head, tail) in enumerate(private):
        assert_same(run.model(f"device-{device}"), nn.Sequential(*head, *body, *tail))


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ({"name": "step", "every": 3, "factor": 0.5}, ("StepLR", 3, 0.5)),
        ("linear", ("LinearLR", 1.0, 0.0, 10)),
        ("cosine", ("CosineAnnealingLR", 10)),
        ({"warmup": 3}, ("LinearLR", 0.25, 1.0, 3)),
    ],
)
def test_a_schedule_is_pytorchs_stepped_once_a_round(schedule, scheduler):
    scenario = Scenario.model_validate({"rounds": 10, "train": {"schedule": schedule}})
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    theirs = getattr(torch.optim.lr_scheduler, scheduler[0])(optimizer, *scheduler[1:])
    for number in range(1, 11):
        assert scenario.lr(number) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
