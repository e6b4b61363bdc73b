"""Measures leakage at each cut, both without defences and as the scenario sends the tensors."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from controller.run.workload import ModelAndData
from splitbed.privacy import leakage
from splitbed.privacy.smashed_data import Observation, Traffic, as_rows, per_sample
from splitbed.privacy.target import AuditTarget
from splitbed.results.load_workload import load_workload
from splitcore.arrays import Ints
from splitcore.config.privacy import Privacy
from splitcore.data.dataset import IGNORED
from splitcore.errors import SplitbedError
from splitcore.seeds import model_seed

CORRELATION = "distance correlation"
GUESSES = {
    "activations": "labels from activations",
    "gradients": "labels from gradients",
    "body": "labels from body output",
}
BARE, SENT = "bare", "as sent"
MIN_SAMPLES = 20
PICTURED = 8


class Measurement(NamedTuple):
    """The value of one leakage measure at one cut."""

    measure: str
    cut: int
    form: str
    """BARE (no defences), or SENT (with the scenario's clipping and noise)."""
    value: float


@dataclass
class Audit:
    """An audit's results. The attacker knows the labels of `known` of the `samples` samples."""

    target: AuditTarget
    blocks: list[str]
    second_cuts: dict[int, int]
    """Maps each second cut to the first cut that was used with it."""
    samples: int
    known: int
    majority: float
    """The accuracy of always guessing the majority class."""
    inputs: Tensor
    smashed: dict[str, dict[int, Tensor]] = field(default_factory=dict)
    """The smashed data of the samples in `inputs`, by form and first cut."""
    measurements: list[Measurement] = field(default_factory=list)

    def series(self, measure: str, form: str) -> dict[int, float]:
        return {r.cut: r.value for r in self.measurements if (r.measure, r.form) == (measure, form)}


class _Batch(NamedTuple):
    x: Tensor
    y: Tensor
    tokens: Tensor | None
    """With per-token labels, the position attacked in each sample. Shape (samples,)."""

    def attacked(self, tensor: Tensor) -> Tensor:
        if self.tokens is None or tensor.shape[:2] != self.y.shape:
            return tensor
        return tensor[torch.arange(len(tensor)), self.tokens]


def run_audit(
    target: AuditTarget, samples: int, known: int | None, on_progress: Callable[[str], None]
) -> Audit:
    """Attack up to `samples` samples, of which `known` (by default half) have known labels."""
    scenario = target.scenario
    on_progress("loading the data and the model")
    with load_workload(scenario, on_progress) as workload:
        assert workload.model_and_data is not None
        split_model = workload.model_and_data.split_model
        first_cuts, second_cuts = target.cuts(workload.profile)
        traffic = Traffic(split_model, target.weights(split_model), first_cuts, second_cuts)
        batches = _batches(
            workload.model_and_data, samples, max(workload.batch_sizes), scenario.seed
        )
        labels = torch.cat([batch.attacked(batch.y) for batch in batches]).numpy()
        if (known := known or len(labels) // 2) > len(labels) - MIN_SAMPLES // 2:
            raise SplitbedError(
                f"--known {known} leaves too few of the {len(labels)} samples to score the attack"
            )
        inputs = torch.cat([batch.x for batch in batches])
        majority = leakage.majority(labels, known)
        audit = Audit(
            target,
            split_model.block_names,
            second_cuts,
            len(labels),
            known,
            majority,
            inputs[:PICTURED],
        )
        forms = {BARE: Privacy()}
        if scenario.privacy.clip_activations or scenario.privacy.clip_gradients:
            forms[SENT] = scenario.privacy
        for form, privacy in forms.items():
            on_progress(f"attacking {len(labels):,} samples, {form}")
            with workload.model_and_data.files.wrap_user_errors("running the model"):
                gathered = _gather(traffic, batches, scenario.seed, privacy)
            audit.smashed[form] = gathered.pictured
            audit.measurements += _measure(gathered, form, inputs, labels, known)
    return audit


def _batches(
    model_and_data: ModelAndData, samples: int, batch_size: int, seed: int
) -> list[_Batch]:
    """Distinct samples from the devices' shards, in batches no smaller than the devices' own."""
    train, draws = model_and_data.dataset.train, np.random.default_rng(seed)
    rows = np.unique(np.concatenate(model_and_data.rows))
    rows = rows[(train.y[rows] != IGNORED).reshape(len(rows), -1).any(axis=1)]
    if len(rows := draws.permutation(rows)[:samples]) < MIN_SAMPLES:
        raise SplitbedError(
            f"data: the devices hold {len(rows)} samples, and the audit needs {MIN_SAMPLES}"
        )
    batches = []
    for chosen in np.array_split(rows, max(len(rows) // batch_size, 1)):
        x, y = model_and_data.split_model.batch(train, chosen)
        priorities = torch.from_numpy(1 + draws.random(y.shape)) * (y != IGNORED)
        batches.append(_Batch(x, y, priorities.argmax(dim=1) if y.dim() > 1 else None))
    return batches


class _Gathered(NamedTuple):
    attacked: dict[Observation, Tensor]
    smashed: dict[int, Tensor]
    pictured: dict[int, Tensor]


def _gather(traffic: Traffic, batches: list[_Batch], seed: int, privacy: Privacy) -> _Gathered:
    attacked: defaultdict[Observation, list[Tensor]] = defaultdict(list)
    smashed: defaultdict[int, list[Tensor]] = defaultdict(list)
    pictured: defaultdict[int, list[Tensor]] = defaultdict(list)
    for number, batch in enumerate(batches):
        for observation, sent in traffic.of(
            batch.x, batch.y, model_seed(seed, 0, 0, number), privacy
        ):
            if not (tensors := per_sample(sent, len(batch.x))):
                raise SplitbedError(
                    f"model: nothing at cut {observation.cut} has a row for each sample"
                )
            attacked[observation].append(rows := as_rows([batch.attacked(t) for t in tensors]))
            if rows.isnan().any():
                raise SplitbedError(f"model: what crosses cut {observation.cut} is not finite")
            if observation.kind == "activations":
                smashed[observation.cut].append(rows if batch.tokens is None else as_rows(tensors))
                wanted = PICTURED - len(pictured[observation.cut])
                pictured[observation.cut] += max(tensors, key=torch.numel)[:wanted].clone()
    return _Gathered(
        {observation: torch.cat(rows) for observation, rows in attacked.items()},
        {cut: torch.cat(rows) for cut, rows in smashed.items()},
        {cut: torch.stack(few) for cut, few in pictured.items()},
    )


def _measure(
    seen: _Gathered, form: str, inputs: Tensor, labels: Ints, known: int
) -> list[Measurement]:
    flat = as_rows([inputs.float()]) if inputs.is_floating_point() else inputs.flatten(1)
    apart = leakage.distances(flat.numpy())
    measurements = []
    for cut, rows in seen.smashed.items():
        correlation = leakage.distance_correlation(apart, leakage.distances(rows.numpy()))
        measurements.append(Measurement(CORRELATION, cut, form, correlation))
    for (kind, cut), rows in seen.attacked.items():
        accuracy = leakage.labels_guessed(rows.numpy(), labels, known)
        measurements.append(Measurement(GUESSES[kind], cut, form, accuracy))
    return measurements
