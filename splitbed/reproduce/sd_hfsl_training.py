"""SD-HFSL's Figures 4 and 5: accuracy on CIFAR-10 by rounds and by time, through live services."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from controller.run.in_process import simulate
from controller.run.workload import without_data
from splitbed.reproduce.findings import Curve, Findings, all_of, clears, listed
from splitbed.reproduce.sd_hfsl import ALGORITHMS, BASELINES
from splitbed.reproduce.training import TrainingCurve, data_at, if_any_learnt, train
from splitbed.reproduce.trials import profile_of
from splitbed.scenarios.load import read_scenario
from splitcore.config.scenario import Scenario
from splitcore.config.units import DURATION, SPEED

_MODELS = {"alexnet": [], "vgg16": [], "resnet18": ["model.stem=imagenet"]}
_WIDTH, _ROUNDS = 1 / 8, 120
_REDUCED = [
    f"rounds={_ROUNDS}",
    f"world.context_rounds={_ROUNDS // 4}",
    f"planner.explore={_ROUNDS // 20}",
    f"planner.kappa={_ROUNDS // 20}",
    f"model.width={_WIDTH}",
    "train={batch_size: 16, lr: 0.02, server_momentum: 0.9, eval_every: 10, eval_samples: 1000}",
]
_REDUCTION = (
    f"Reduced size: {_ROUNDS} rounds, batches of 16, server momentum 0.9, 1,000 test images, and "
    "models and speeds an eighth of the paper's in width and in FLOP/s."
)


def reproduce(
    preset: str, settings: Sequence[str], full: bool, data: Path | None, folder: Path
) -> Findings:
    paper = read_scenario(preset)
    size = [] if full else [*_REDUCED, *_slowed(paper)]
    live = ["clock=virtual", *data_at(data, "cifar10")]
    median_s, scenarios = _median_s(paper), {}
    for model, options in _MODELS.items():
        chosen = [f"model={model}", *options, *size, *settings]
        # No device finishes a VGG16 batch in the paper's 5 s, so scale the deadline to each model.
        deadline_s = (paper.deadline or 0) * _median_s(read_scenario(preset, chosen)) / median_s
        chosen += [f"deadline={DURATION.show(round(deadline_s, 4))}", *live]
        for name, changes in ALGORITHMS.items():
            scenarios[model, name] = read_scenario(preset, [*chosen, *changes])
    runs = train(scenarios, folder)

    findings = Findings(["Full size." if full else _REDUCTION])
    deadlines = listed(
        {model: scenarios[model, "proposed"].deadline or 0 for model in _MODELS}, ".2f"
    )
    findings.method.append(f"One seed, on the virtual clock. Deadlines in seconds: {deadlines}.")
    for model in _MODELS:
        _figures(findings, model, {name: runs[model, name] for name in ALGORITHMS})
    return findings


def _slowed(paper: Scenario) -> list[str]:
    """Scale node speeds with the width, because a narrower model loses FLOPs faster than bytes."""
    spans = {"devices": paper.devices[0].speeds, "edges": paper.edges.speeds}
    return [
        f"{key}.speed={[SPEED.show(end * _WIDTH) for end in ends]}" for key, ends in spans.items()
    ]


def _median_s(scenario: Scenario) -> float:
    """The median device's time under the oracle, with no deadline."""
    oracle = read_scenario("sd-hfsl-paper", ALGORITHMS["oracle"])
    changes = {
        "planner": oracle.planner,
        "estimator": oracle.estimator,
        "deadline": None,
        "rounds": 10,
    }
    scenario = scenario.model_copy(update=changes)
    workload = without_data(scenario, profile_of(scenario))
    return float(np.median(simulate(scenario, workload, lambda p: list(p.participants.values()))))


def _figures(findings: Findings, model: str, runs: Mapping[str, TrainingCurve]) -> None:
    for number, x_label, key in (4, "round", "rounds"), (5, "emulated time (s)", "time_s"):
        curves = {name: Curve(getattr(run, key), [run.accuracy]) for name, run in runs.items()}
        title = f"Figure {number}: {model} on CIFAR-10"
        findings.chart(f"figure-{number}-{model}", title, x_label, "test accuracy", curves)

    margin = runs["proposed"].margin
    final = {name: run.accuracy[-1] for name, run in runs.items()}
    fewer = [name for name in runs if runs[name].participants < runs["proposed"].participants - 1]
    findings.claim(
        f"Figure 4, {model}",
        "Final accuracy is higher where more devices take part.",
        *if_any_learnt(
            runs.values(),
            ", ".join(f"{n} {final[n]:.1%} with {run.participants:.1f}" for n, run in runs.items()),
            all_of(clears(final["proposed"] - final[name], margin) for name in fewer)
            if fewer
            else "unclear",
        ),
    )
    time_s = min(run.time_s[-1] for run in runs.values())
    then = {name: float(np.interp(time_s, run.time_s, run.accuracy)) for name, run in runs.items()}
    findings.claim(
        f"Figure 5, {model}",
        "In the same time, the proposed algorithm is the most accurate besides the oracle.",
        *if_any_learnt(
            runs.values(),
            f"at {time_s:.0f} s: {listed(then, '.1%')}",
            all_of(clears(then["proposed"] - then[name], margin) for name in BASELINES),
        ),
    )
