"""SD-HFSL's Table 4 and Figures 2 and 3, on the simulated clock."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from controller.estimators.oracle import true_estimates
from controller.planning.situation import SituationBuilder
from controller.run.trace_files import read_traces
from splitbed.reproduce.findings import (
    Curve,
    Findings,
    Pictures,
    above_zero,
    all_of,
    listed,
    whether,
)
from splitbed.reproduce.trials import Trials, profile_of, run_trials
from splitbed.scenarios.load import read_scenario
from splitcore.arrays import ByRole, Floats
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.schedule.builder import ScheduleBuilder
from splitcore.schedule.profile import Profile
from splitcore.usercode import UserFiles
from splitcore.world.world import World

ALGORITHMS = {
    "proposed": [],
    "oracle": ["planner=matching", "estimator=oracle"],
    "greedy": ["planner=greedy"],
    "UCB": ["planner={name: greedy, overflow: random, all_cuts: true}", "estimator=ucb"],
    "random": ["planner=random"],
    "non-cooperative": ["planner=local"],
}
BASELINES = [name for name in ALGORITHMS if name not in ("proposed", "oracle")]
_NODE_COUNTS = (25, 5), (25, 10), (30, 5)
"""(devices, edges) pairs. The first is the preset's."""
_MEASURES = {"latency_s": "latency (s)", "participants": "participants", "throughput": "utility"}
_SMALL = 0.05
"""The relative difference that we take the paper's "little" or "no significant" to mean."""


def reproduce(preset: str, settings: Sequence[str], count: int, folder: Path) -> Findings:
    def scenario(*changes: str) -> Scenario:
        return read_scenario(preset, [*settings, "emulation.regret=false", *changes])

    base, scenarios = scenario(), {}
    if base.scheme != "sd-hfsl":
        raise SplitbedError(f"scheme: these figures are about sd-hfsl, not {base.scheme}")
    for name, changes in ALGORITHMS.items():
        scenarios[name, _NODE_COUNTS[0]] = scenario(*changes)
        for devices, edges in _NODE_COUNTS[1:] if name in ("proposed", "greedy") else ():
            size = f"devices.count={devices}", f"edges.count={edges}"
            scenarios[name, (devices, edges)] = scenario(*changes, *size)
    profile = profile_of(base)
    trials = run_trials(scenarios, profile, count, folder)
    main = {name: trials[name, _NODE_COUNTS[0]] for name in ALGORITHMS}

    findings = Findings(
        [f"{preset}: {count} trials of {base.rounds} rounds, on the simulated clock."]
    )
    _table_4(findings, base, profile, count)
    _figure_2(findings, main, base)
    _figure_3a(findings, trials)
    _figure_3b(findings, main, base)
    return findings


def _table_4(findings: Findings, base: Scenario, profile: Profile, count: int) -> None:
    """The paper takes one device at random. We take the median over all, each on its best edge."""
    builder = ScheduleBuilder(base, profile, [base.train.batch_size] * base.device_count)
    everyone = ByRole(list(range(base.device_count)), list(range(base.edges.count)))
    seconds, traces = [], read_traces(base, UserFiles({}))
    for seed in range(count):
        world = World(base.model_copy(update={"seed": seed}), traces)
        situation_builder = SituationBuilder(base, builder, world.delay_s)
        situation = situation_builder.situation(
            1, everyone, world.conditions(1), true_estimates(world, 1), {}
        )
        seconds.append(situation.seconds().min(axis=1))
    by_device, last = np.concatenate(seconds), len(profile.blocks) - 1
    table = np.full((last - 1, last), np.nan)
    for cuts, latencies in zip(situation.cuts, by_device.T, strict=True):
        if cuts:
            table[cuts[0] - 1, cuts[1] - 1] = np.median(latencies)
    panel = {"median device's latency (s)": table}
    findings.figures.append(
        Pictures("table-4", "Table 4: latency by cuts", panel, ("first cut", "second cut"))
    )

    best = tuple(int(i) + 1 for i in np.unravel_index(np.nanargmin(table), table.shape))
    measured = f"{best}, at {np.nanmin(table):.2f} s"
    findings.claim(
        "Table 4", f"The best cuts are (1, {last}).", measured, whether(best == (1, last))
    )
    steps = np.diff(table, axis=1)
    spread = np.nanmax(np.nanmax(steps[:, 1:], axis=0) - np.nanmin(steps[:, 1:], axis=0))
    findings.claim(
        "Table 4",
        "The two cuts' costs add up, as they do in the paper's table to 0.03 s.",
        f"to {spread:.2f} s, in {np.nanmean(table):.2f} s",
        whether(spread < _SMALL * np.nanmean(table)),
    )
    findings.claim(
        "Table 4",
        "A first cut after block 2 or later misses the deadline.",
        f"{np.nanmin(table[1:]):.2f} s at best, against {base.deadline} s",
        whether(np.nanmin(table[1:]) > (base.deadline or np.inf)),
    )


def _figure_2(findings: Findings, main: Mapping[str, Trials], base: Scenario) -> None:
    rounds = np.arange(1, base.rounds + 1)
    # The rounds after exploration: the last 60% of each context's rounds.
    late = (rounds - 1) % base.world.context_rounds >= 0.4 * base.world.context_rounds
    for (key, words), total, gap in zip(_MEASURES.items(), "abc", "def", strict=True):
        values: dict[str, Floats] = {name: getattr(trials, key) for name, trials in main.items()}
        worse = 1 if key == "latency_s" else -1
        gaps = {
            n: worse * (by_trial - values["oracle"])
            for n, by_trial in values.items()
            if n != "oracle"
        }
        for panel, label, series in (total, words, values), (gap, f"gap in {words}", gaps):
            curves = {
                name: Curve(rounds, by_trial.cumsum(axis=1)) for name, by_trial in series.items()
            }
            title = f"Figure 2{panel}: {words if panel == total else 'distance from the oracle'}"
            findings.chart(f"figure-2{panel}", title, "round", f"cumulative {label}", curves)

        rivals = [name for name in BASELINES if not (key == "latency_s" and name == "greedy")]
        besides = "the oracle's and greedy's" if key == "latency_s" else "the oracle's"
        findings.claim(
            f"Figure 2{total}",
            f"The proposed algorithm has the best {words.split()[0]}, besides {besides}.",
            f"a round: {listed(values, '.2f')}",
            all_of(above_zero((gaps[name] - gaps["proposed"]).mean(axis=1)) for name in rivals),
        )
        settled = {name: by_trial[:, late].mean(axis=1) for name, by_trial in gaps.items()}
        if key == "participants":
            claim = "After exploration, almost as many take part as under the oracle."
            verdict = above_zero(
                _SMALL * values["oracle"][:, late].mean(axis=1) - settled["proposed"]
            )
        else:
            claim = f"After exploration, its gap in {words.split()[0]} grows the most slowly."
            verdict = all_of(above_zero(settled[name] - settled["proposed"]) for name in rivals)
        findings.claim(f"Figure 2{gap}", claim, f"gap a round: {listed(settled, '.2f')}", verdict)

    totals = {
        _MEASURES[k]: getattr(main["proposed"], k).sum(axis=1) for k in ("latency_s", "throughput")
    }
    spreads = {name: by_trial.std() / by_trial.mean() for name, by_trial in totals.items()}
    findings.claim(
        "Section 5.1",
        "Trials differ by a relative standard deviation of about 2.5% at most.",
        listed(spreads, ".1%"),
        whether(max(spreads.values()) < 0.03),
    )


def _figure_3a(findings: Findings, trials: Mapping[tuple[str, tuple[int, int]], Trials]) -> None:
    sizes = sorted(_NODE_COUNTS, key=lambda size: size[0] / size[1])
    proposed, greedy = (
        {size: trials[name, size].participants.mean(axis=1) for size in sizes}
        for name in ("proposed", "greedy")
    )
    curves = {
        name: Curve([d / e for d, e in sizes], np.stack(list(by_trial.values()), axis=1))
        for name, by_trial in (("proposed", proposed), ("greedy", greedy))
    }
    x_label = f"devices to an edge ({', '.join(f'{d}/{e}' for d, e in sizes)})"
    findings.chart(
        "figure-3a",
        "Figure 3a: participants by devices per edge",
        x_label,
        "participants a round",
        curves,
    )
    usual, more_edges, more_devices = _NODE_COUNTS
    findings.claim(
        "Figure 3a",
        "With 10 edges, the proposed algorithm and greedy differ little in participants.",
        listed({"proposed": proposed[more_edges], "greedy": greedy[more_edges]}, ".2f"),
        above_zero(_SMALL * proposed[more_edges] - abs(proposed[more_edges] - greedy[more_edges])),
    )
    findings.claim(
        "Figure 3a",
        "With 30 devices on 5 edges, hardly more take part than with 25.",
        listed({"with 25": proposed[usual], "with 30": proposed[more_devices]}, ".2f"),
        above_zero(_SMALL * proposed[usual] - abs(proposed[more_devices] - proposed[usual])),
    )


def _figure_3b(findings: Findings, main: Mapping[str, Trials], base: Scenario) -> None:
    """Contexts come in order, so a run with the first few is the start of a run with all."""
    context_rounds = base.world.context_rounds
    counts = np.arange(1, min(len(base.world.contexts), -(-base.rounds // context_rounds)) + 1)
    means = {
        name: np.stack(
            [main[name].latency_s[:, : n * context_rounds].mean(axis=1) for n in counts], axis=1
        )
        for name in ("proposed", "UCB")
    }
    curves = {name: Curve(counts, by_trial) for name, by_trial in means.items()}
    findings.chart(
        "figure-3b", "Figure 3b: latency by contexts", "contexts", "mean latency (s)", curves
    )
    leads = (means["UCB"] - means["proposed"]).T
    findings.claim(
        "Figure 3b",
        "Its lead over UCB in latency widens with each further context.",
        f"seconds ahead: {', '.join(f'{lead.mean():.3f}' for lead in leads)}",
        all_of([above_zero(leads[-1]), *(above_zero(b - a) for a, b in itertools.pairwise(leads))]),
    )
