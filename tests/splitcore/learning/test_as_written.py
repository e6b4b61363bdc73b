"""A user's model trains as it does in a plain loop, whatever its code does."""

import functools
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from harness import ROOT, assert_trained_as_plain_pytorch
from splitbed.results.run import Run
from splitbed.verify.compare import compare
from splitcore.errors import SplitbedError
from splitcore.learning.models import MODELS, Task
from splitcore.learning.split_model import SplitModel

FILE = ROOT / "tests" / "user" / "as_written.py"


@pytest.fixture
def train(live):
    def run(model, **more):
        scenario = {"scheme": "u-sfl", "planner": "fixed", "rounds": 2, "data": f"{FILE}:points"}
        scenario["train"] = {"batch_size": 8, "local_steps": 2, "lr": 0.2}
        return live(model=f"{FILE}:{model}", **scenario | more)

    return run


@pytest.mark.parametrize("scheme", ["u-sfl", "u-psl"])
@pytest.mark.parametrize("model", ["constraints", "Hooked", "stateful"])
def test_constraints_hooks_checkpoints_and_state_are_kept(train, model, scheme):
    run = train(model, scheme=scheme)
    assert_trained_as_plain_pytorch(run)
    assert all(device["cuts"] for device in run.device_rounds)


def test_all_state_is_saved_and_only_training_changes_it(train):
    layer = Run(train("stateful").path).model().layers[1]
    assert (layer.passes, layer.seen) == (2 * 2, 2 * 2 * 8)
    assert layer.largest > 0
    assert not hasattr(layer, "latest")


def test_modes_generators_and_a_model_that_rejects_made_up_samples(train):
    run = train("fussy")
    assert_trained_as_plain_pytorch(run)
    assert run.model()["layers.1.running_var"].tolist() == [1] * 6


def test_a_clip_that_never_clips_changes_no_score(train):
    plain, clipped = (train("dropping", privacy=p) for p in ({}, {"clip_activations": 1e9}))
    assert clipped.summary["scores_by_device"] == plain.summary["scores_by_device"]


def test_state_that_cannot_be_sent_between_nodes_is_refused(train):
    with pytest.raises(SplitbedError, match="depend on state that no node can pass on"):
        train("with_a_global")


def test_no_cut_sends_samples_that_are_only_reshaped_augmented_or_rescaled(train):
    with pytest.raises(SplitbedError, match=r"no i in \[1, 2, 3\], where the samples"):
        train("preprocessed", planner={"name": "fixed", "cuts": [3, 5]})
    assert {tuple(d["cuts"]) for d in train("preprocessed").device_rounds} == {(4, 5)}


def test_batch_norm_with_micro_batches_is_noted(train):
    (note,) = train("normed", train={"batch_size": 8, "micro_batches": 2}).summary["notes"]
    assert "BatchNorm" in note


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        ("padded_as_torch", "cross-entropy"),
        ("padded_with_0", f"{FILE}:without_padding"),
        ("padded_with_255", {"name": "cross-entropy", "ignore_index": 255}),
    ],
)
def test_labels_that_the_loss_ignores_neither_diverge_nor_score(train, data, loss):
    recipe = {"batch_size": 2, "micro_batches": 2, "local_steps": 6, "lr": 0.2, "loss": loss}
    run = train("tagger", scheme="sfl", rounds=6, data=f"{FILE}:{data}", train=recipe)
    assert run.summary["accuracy"] > 0.8
    assert_trained_as_plain_pytorch(run)


def test_a_device_that_is_never_scheduled_is_scored_with_the_initial_model(train):
    run = train("dropping", scheme="u-psl", rounds=1, edges={"count": 2, "capacity": 1})
    scores = [own["accuracy"] for own in run.summary["scores_by_device"].values()]
    assert len(scores) == 4
    assert run.summary["accuracy"] == pytest.approx(sum(scores) / 4)


def test_verify_finds_a_wrong_test_score(train):
    run = train("dropping")
    assert compare(run.path).accuracy.size < 1e-9
    summary = run.path / "summary.json"
    summary.write_text(summary.read_text().replace('"accuracy": 0.', '"accuracy": 1.'))
    assert not compare(run.path).within(1e-5)


def test_a_loss_module_moves_with_the_model():
    loss, model = nn.CrossEntropyLoss(torch.ones(3)), nn.Sequential(nn.Linear(2, 3))
    split_model = SplitModel(model, dict(model.named_children()), functools.partial(loss))
    split_model.move_to(SimpleNamespace(device=torch.device("meta")))
    assert loss.weight.is_meta


@pytest.mark.parametrize("name", ["transformer", "cnn"])
def test_built_in_models_read_channels_last_images_as_images(name):
    images, scores = torch.rand(2, 3, 16, 16), []
    for x in images, images.permute(0, 2, 3, 1):
        torch.manual_seed(0)
        scores.append(MODELS[name](Task(x.shape[1:], 4))(x))
    torch.testing.assert_close(*scores)
