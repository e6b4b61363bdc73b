"""`splitbed privacy`, its two measures, and the clipping and noise that it shows."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from typer.testing import CliRunner

from harness import NETS, ROOT, write
from splitbed.cli import app
from splitbed.privacy import leakage
from splitbed.privacy.smashed_data import MAX_WIDTH, Observation, Traffic, as_rows
from splitcore.config.privacy import Privacy
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.learning.clipping import clip_and_noise
from splitcore.learning.model_factory import build_split_model
from splitcore.learning.models import Task
from splitcore.usercode import UserFiles

CORRELATION, FROM_GRADIENTS = "distance correlation", "labels from gradients"


def privacy(*arguments):
    return CliRunner().invoke(app, ["privacy", *map(str, arguments)])


def measurements(folder, form="bare"):
    found = {}
    with (folder / "leakage.csv").open() as file:
        for row in (row for row in csv.DictReader(file) if row["form"] == form):
            found.setdefault(row["measure"], {})[int(row["cut"])] = float(row["value"])
    return found


def viewed(folder, **scenario):
    done = privacy(write(folder, scenario), "--samples", 300, "--out", folder)
    assert done.exit_code == 0, done.output
    return measurements(folder)


def correlation(x, y):
    return leakage.distance_correlation(leakage.distances(x), leakage.distances(y))


def test_distance_correlation_is_zero_for_few_long_independent_rows_and_one_for_a_rotation():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 500))
    assert correlation(x, y) == pytest.approx(0, abs=0.05)  # the plain estimator gives 0.9
    assert correlation(x, 3 * x @ np.linalg.qr(y.T @ y)[0] + 1) == pytest.approx(1)


def test_distance_correlation_has_its_closed_form_for_a_bivariate_normal():
    r = 0.8  # Székely, Rizzo and Bakirov (2007), theorem 7
    top = r * np.arcsin(r) + np.sqrt(1 - r**2) - r * np.arcsin(r / 2) - np.sqrt(4 - r**2) + 1
    x, y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, r], [r, 1]], 1500).T
    expected = top / (1 + np.pi / 3 - np.sqrt(3))
    assert correlation(x[:, None], y[:, None]) == pytest.approx(expected, abs=0.04)


def test_the_attacker_gains_nothing_from_rows_that_it_could_only_memorise():
    draws = np.random.default_rng(0)
    rows, labels = draws.normal(size=(600, 2000)), draws.choice(3, 600, p=[0.2, 0.6, 0.2])
    assert leakage.majority(labels, 300) == np.mean(labels[300:] == 1)
    assert leakage.labels_guessed(rows, labels, 300) == pytest.approx(0.6, abs=0.07)
    telling = np.eye(3)[labels] * 10.0 ** draws.uniform(-30, 0, (600, 1))
    assert leakage.labels_guessed(telling, labels, 300) == 1


def test_folding_long_rows_keeps_their_distances():
    rows = torch.rand(20, 3 * MAX_WIDTH + 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.pdist(as_rows([rows])), torch.pdist(rows), rtol=0.05, atol=0)


def test_the_gradients_attacked_are_those_of_plain_pytorch_behind_the_clip():
    split_model = build_split_model(Scenario(), UserFiles({}), Task((1, 28, 28), 10))
    x, y, model = torch.rand(8, 1, 28, 28), torch.arange(8), split_model.model
    traffic = Traffic(split_model, split_model.initial, [2], {3: 2})
    seen = dict(traffic.of(x, y, 0, Privacy(clip_activations=1, clip_gradients=0.01)))

    sent = functional.normalize(model[:2](x))
    returned = model[2](sent)
    (gradient,) = torch.autograd.grad(functional.cross_entropy(model[3:](returned), y), returned)
    torch.testing.assert_close(seen[Observation("activations", 2)][""], sent)
    torch.testing.assert_close(
        seen[Observation("gradients", 3)][""] * 8 / 0.01, functional.normalize(gradient)
    )


def test_a_sample_is_clipped_over_all_its_tensors_and_only_if_it_is_long():
    tensors = {"a": torch.tensor([[3.0], [0.3]]), "b": torch.tensor([4.0, 0.4])}
    sent = clip_and_noise(tensors | {"mask": torch.tensor([7, 7])}, 1, 0)
    assert torch.cat([sent["a"][:, 0], sent["b"]]).tolist() == pytest.approx([0.6, 0.3, 0.8, 0.4])
    assert sent["mask"].tolist() == [7, 7]
    halves = clip_and_noise({"": torch.full((1, 100), 3e4, dtype=torch.float16)}, 10, 0)[""]
    assert (halves.dtype, halves.unique().tolist()) == (torch.float16, [1])
    with pytest.raises(SplitbedError, match="row for each sample"):
        clip_and_noise(tensors | {"positions": torch.ones(5, 3)}, 1, 0)


def test_noise_deviates_by_its_multiple_of_the_norm():
    torch.manual_seed(0)
    assert clip_and_noise({"": torch.zeros(100, 100)}, 4, 0.5)[""].std() == pytest.approx(
        2, rel=0.03
    )


def test_gradients_give_away_the_labels_of_a_run_that_sent_none(live):
    run = live(rounds=5, model=f"{NETS}:leaky", planner="fixed")
    done = privacy(run.path, "--samples", 300)
    assert "the trained model" in done.output
    found = measurements(run.path / "privacy")
    assert found[CORRELATION] == {1: pytest.approx(1)}  # its head sends the samples as they are
    assert found[FROM_GRADIENTS][2] > 0.95
    for name in "smashed", "leakage":
        assert Image.open(run.path / "privacy" / f"{name}.png").convert("L").entropy() > 0.5
    done = privacy(run.path, "--set", "model=lenet")
    assert (done.exit_code, "does not fit the model" in done.stderr) == (1, True)


def test_the_audit_shows_what_the_privacy_section_hides_and_forbids(tmp_path):
    section = {"least_head": 2, "clip_activations": 1, "clip_gradients": 1, "noise": 10}
    bare = viewed(tmp_path, clock="simulated", privacy=section)
    assert (list(bare[CORRELATION]), list(bare[FROM_GRADIENTS])) == ([2, 3], [3, 4])
    assert min(bare[CORRELATION].values()) > 0.5
    assert min(bare[FROM_GRADIENTS].values()) > 0.95
    sent = measurements(tmp_path, "as sent")
    assert max(sent.pop(CORRELATION).values()) < 0.05
    assert max(value for by_cut in sent.values() for value in by_cut.values()) < 0.2


def test_token_ids_with_a_label_for_each_are_attacked_token_by_token(tmp_path):
    ids = np.random.default_rng(0).integers(6, size=(300, 5))
    labels = np.where(np.arange(5) < 4, np.roll(ids, -1, axis=1), -100)
    np.savez(tmp_path / "x.npz", x_train=ids, y_train=labels, x_test=ids, y_test=labels)
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "build = lambda: nn.Sequential(nn.Embedding(6, 16), nn.Linear(16, 16), nn.Linear(16, 6))"
    )
    found = viewed(tmp_path, model="net.py:build", data={"name": "npz", "path": "x.npz"})
    assert found[CORRELATION][1] > 0.7
    assert found[FROM_GRADIENTS][2] > 0.95
    assert found["labels from body output"][2] < 0.3  # the next token is random


@pytest.mark.parametrize("model", ["Masked", "awkward"])
def test_tuples_masks_and_in_place_blocks_can_be_audited(tmp_path, model):
    assert min(viewed(tmp_path, model=f"{NETS}:{model}")[FROM_GRADIENTS].values()) > 0.5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "scheme=fl"], "fl makes no cut"),
        (["--set", "privacy.least_tail=4"], "has no cut"),
        (["--samples", 100, "--known", 100], "too few"),
        ([ROOT / "docs"], "no run's folder"),
    ],
)
def test_what_cannot_be_audited_is_refused_in_one_line(tmp_path, arguments, words):
    done = privacy(*arguments, "--out", tmp_path / "view")
    assert (done.exit_code, done.stderr.count("\n")) == (1, 1)
    assert words in done.stderr
    assert not list(tmp_path.iterdir())


def test_devices_send_what_is_clipped_and_the_model_is_tested_behind_the_clip(live):
    same = {"rounds": 25, "planner": "fixed", "train": {"optimizer": "adam", "lr": 0.01}}
    same["scheme"] = "u-psl"
    clipped, drowned = (
        live(privacy={"clip_activations": 1, "clip_gradients": 1, "noise": noise}, **same)
        for noise in (0, 3)
    )
    assert clipped.summary["accuracy"] > 0.5 > 0.2 > drowned.summary["accuracy"]
