"""U-PSL's Figure 3, accuracy by time under four schemes, and Figure 4, the smashed data."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from splitbed.reproduce.findings import Curve, Findings, Pictures, all_of, clears, listed, whether
from splitbed.reproduce.training import TrainingCurve, data_at, if_any_learnt, train
from splitbed.results.load_workload import load_workload
from splitbed.scenarios.load import read_scenario
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError

_SCHEMES = "U-PSL", "PSL", "SFL", "U-SFL"
_PARTITIONS = {"IID": "iid", "non-IID": "dirichlet"}
_FULL = ["rounds=1000", "train.eval_every=20"]
_REDUCED = [
    "rounds=80",
    "model.width=0.125",
    "train={batch_size: 32, lr: 0.05, eval_every: 8, eval_samples: 400}",
]
_REDUCTION = (
    "Reduced size: 80 rounds, batches of 32, 400 test images, and an eighth of the model's width."
)
_CUTS = 4, 5
"""After the third and the fourth residual block."""
_SIMILAR = 0.03
"""What we take the paper to mean by a similar accuracy."""


def reproduce(
    preset: str, settings: Sequence[str], full: bool, data: Path | None, folder: Path
) -> Findings:
    if not data_at(data, "ham10000"):
        raise SplitbedError("HAM10000 is not downloaded; give --data a folder with ham10000/ in it")
    live = [
        "clock=virtual",
        "devices.count=5",
        *(_FULL if full else _REDUCED),
    ]
    scenarios = {
        (name, split, scheme): read_scenario(
            preset,
            [
                *live,
                f"data={{name: {name}, partition: {partition}}}",
                *data_at(data, name),
                f"scheme={scheme.lower()}",
                *settings,
            ],
        )
        for name, (split, partition), scheme in itertools.product(
            ("ham10000", "mnist"), _PARTITIONS.items(), _SCHEMES
        )
    }
    runs = train(scenarios, folder)

    findings = Findings(["Full size." if full else _REDUCTION])
    findings.method.append(
        "One seed and five clients, on the virtual clock, with LSCRA's cuts and shares for every "
        "scheme. Non-IID is Dirichlet with alpha 0.5."
    )
    for name, split in itertools.product(("ham10000", "mnist"), _PARTITIONS):
        _figure_3(findings, f"{name} {split}", {s: runs[name, split, s] for s in _SCHEMES})
    chosen = "ham10000", "IID", "U-PSL"
    _figure_4(findings, scenarios[chosen], runs[chosen])
    return findings


def _figure_3(findings: Findings, case: str, runs: Mapping[str, TrainingCurve]) -> None:
    curves = {scheme: Curve(run.time_s, [run.accuracy]) for scheme, run in runs.items()}
    name = f"figure-3-{case.lower().replace(' ', '-')}"
    findings.chart(name, f"Figure 3: {case}", "emulated time (s)", "test accuracy", curves)

    final, margin = {s: run.accuracy[-1] for s, run in runs.items()}, runs["U-PSL"].margin
    findings.claim(
        f"Figure 3, {case}",
        "U-PSL ends about as accurate as the other schemes.",
        *if_any_learnt(
            runs.values(),
            listed(final, ".1%"),
            all_of(clears(final["U-PSL"] - final[s] + _SIMILAR, margin) for s in _SCHEMES[1:]),
        ),
    )
    target = 0.95 * min(run.accuracy.max() for run in runs.values())
    reached = {s: run.time_s[(run.accuracy >= target).argmax()] for s, run in runs.items()}
    between_tests_s = runs["U-PSL"].time_s[0]
    findings.claim(
        f"Figure 3, {case}",
        "U-PSL is the soonest to a target accuracy (the paper says so of some cases).",
        *if_any_learnt(
            runs.values(),
            f"seconds to {target:.1%}: {listed(reached, '.1f')}",
            all_of(clears(reached[s] - reached["U-PSL"], between_tests_s) for s in _SCHEMES[1:]),
        ),
    )


def _figure_4(findings: Findings, scenario: Scenario, run: TrainingCurve) -> None:
    with load_workload(scenario) as workload:
        model_and_data = workload.model_and_data
    assert model_and_data is not None
    split_model = model_and_data.split_model
    split_model.model.load_state_dict(load_file(run.folder / "model.safetensors"))
    images, _ = split_model.batch(model_and_data.dataset.test, slice(100))
    panels, likeness = {"raw image": images[0].permute(1, 2, 0).double().numpy()}, {}
    for cut in _CUTS:
        with torch.no_grad():
            smashed = torch.nn.Sequential(*split_model.blocks[:cut]).eval()(images)
        panels[f"after block {cut}, mean of channels"] = smashed[0].mean(0).double().numpy()
        grey = functional.adaptive_avg_pool2d(images.mean(1, keepdim=True), smashed.shape[2:])
        one, other = (
            functional.normalize(t - t.mean(2, True), dim=2)
            for t in (smashed.flatten(2), grey.flatten(2))
        )
        likeness[f"after block {cut}:"] = (one * other).sum(2).abs().amax(1).mean().item()
    findings.figures.append(Pictures("figure-4", "Figure 4: the smashed data at both cuts", panels))
    findings.claim(
        "Figure 4",
        "The smashed data differs significantly from the raw image (we ask for under 0.5).",
        f"the best channel's correlation with the shrunken image, {listed(likeness, '.2f')}",
        whether(np.max(list(likeness.values())) < 0.5),
    )
