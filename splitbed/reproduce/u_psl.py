"""U-PSL's Figures 5 and 6, on the simulated clock. Rounds are identical, so a trial has one."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splitbed.reproduce.findings import Curve, Findings, above_zero, all_of, listed
from splitbed.reproduce.trials import profile_of, run_trials
from splitbed.scenarios.load import read_scenario
from splitcore.arrays import Floats
from splitcore.config.fields import Range

_PLANNERS = {"LSCRA": "lscra", "benchmark a": "even", "benchmark b": "even-second"}
_BENCHMARKS = list(_PLANNERS)[1:]
_FLOPS_A_CYCLE = 32
_GHZ = 10, 20, 30, 40, 50
_CLIENTS = 5, 10, 25, 50, 75, 100
_SWEEPS = (50, 30), (100, 10), (5, 50)
"""(clients fixed in Figure 5, server GHz fixed in Figure 6) pairs. The first is the preset's."""


def reproduce(preset: str, settings: Sequence[str], count: int, folder: Path) -> Findings:
    base = read_scenario(preset, [*settings, "rounds=1", "emulation.regret=false"])
    scenarios = {
        (name, clients, ghz): base.with_node_counts(clients, base.edges.count).model_copy(
            update={
                "planner": base.planner.model_validate(planner),
                "edges": base.edges.model_copy(update={"speed": _speed(ghz)}),
            }
        )
        for (name, planner), clients, ghz in itertools.product(_PLANNERS.items(), _CLIENTS, _GHZ)
        if any(clients == n or ghz == f for n, f in _SWEEPS)
    }
    trials = run_trials(scenarios, profile_of(base), count, folder)

    def latencies(points: Sequence[tuple[int, int]]) -> dict[str, Floats]:
        return {
            name: np.hstack([trials[name, *point].latency_s for point in points])
            for name in _PLANNERS
        }

    findings = Findings([f"{preset}: {count} trials, on the simulated clock."])
    for index, (clients, ghz) in enumerate(_SWEEPS):
        by_server = latencies([(clients, value) for value in _GHZ])
        by_clients = latencies([(value, ghz) for value in _CLIENTS])
        for number, fixed, x_label, x, series in (
            (5, f"{clients} clients", "server's clock (GHz)", _GHZ, by_server),
            (6, f"{ghz} GHz", "clients", _CLIENTS, by_clients),
        ):
            name = f"figure-{number}" + (f"-{fixed.lower().replace(' ', '-')}" if index else "")
            curves = {label: Curve(x, value) for label, value in series.items()}
            findings.chart(
                name, f"Figure {number}: {fixed}", x_label, "latency a round (s)", curves
            )
        if not index:
            _claims(findings, by_server, by_clients)
    return findings


def _speed(ghz: float) -> Range:
    return Range(*[ghz * 1e9 * _FLOPS_A_CYCLE] * 2)


def _claims(
    findings: Findings, by_server: dict[str, Floats], by_clients: dict[str, Floats]
) -> None:
    leads = {name: by_server[name] - by_server["LSCRA"] for name in _BENCHMARKS}
    for words, column in ("limited", 0), ("ample", -1):
        there = {name: seconds[:, column] for name, seconds in by_server.items()}
        rivals = _BENCHMARKS if column == 0 else ["benchmark b"]
        findings.claim(
            "Figure 5",
            f"With {words} server capacity, LSCRA is quicker than {' and '.join(rivals)}.",
            f"seconds at {_GHZ[column]} GHz: {listed(there, '.2f')}",
            all_of(above_zero(leads[name][:, column]) for name in rivals),
        )
    falls = {name: seconds[:, 0] - seconds[:, -1] for name, seconds in by_server.items()}
    findings.claim(
        "Figure 5",
        "LSCRA's latency depends the least on the server's capacity.",
        f"seconds saved from {_GHZ[0]} to {_GHZ[-1]} GHz: {listed(falls, '.2f')}",
        all_of(above_zero(falls[name] - falls["LSCRA"]) for name in _BENCHMARKS),
    )
    rises = {name: seconds[:, -1] - seconds[:, 0] for name, seconds in by_clients.items()}
    findings.claim(
        "Figure 6",
        "With more clients, both benchmarks' latencies rise more than LSCRA's.",
        f"seconds added from {_CLIENTS[0]} to {_CLIENTS[-1]} clients: {listed(rises, '.2f')}",
        all_of(above_zero(rises[name] - rises["LSCRA"]) for name in _BENCHMARKS),
    )
