"""What a round's measured steps teach an estimator."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from controller.outcomes import Outcome
from splitcore.arrays import ByRole
from splitcore.planning import Timed
from splitcore.schemes import Blocks
from splitcore.script import Script
from splitcore.steps import Plan, Step


def observed_speeds(
    plan: Plan, outcomes: Mapping[int, Outcome], believed: Script
) -> ByRole[Mapping[int, float]]:
    """FLOPs over seconds, for each node that computed. A late device's finished steps count.

    A node that finished nothing was no faster than the step that the deadline cut short, and is
    taken to be that fast. Otherwise it would stay unexplored, and cost every round its deadline.
    """
    flops: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    seconds: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    bounds: list[dict[int, float]] = [{}, {}]
    for role, node, step, took_s, finished in _computations(plan, outcomes):
        work = step.amount
        if believed.corrections:
            work = step.units * believed.flops(step.name, step.blocks, step.leg)
        if finished:
            flops[role][node] += work
            seconds[role][node] += took_s
        else:
            bounds[role][node] = min(work / took_s, bounds[role].get(node, math.inf))
    return ByRole(
        *(
            bound | {node: done[node] / time[node] for node in done if time[node]}
            for bound, done, time in zip(bounds, flops, seconds, strict=True)
        )
    )


def timed_steps(plan: Plan, outcomes: Mapping[int, Outcome], script: Script) -> list[Timed]:
    """The finished computations, with those of one kind on one node added up."""
    sums: defaultdict[tuple[int, int, str, Blocks, str], list[float]] = defaultdict(lambda: [0, 0])
    for role, node, step, took_s, finished in _computations(plan, outcomes):
        if finished:
            total = sums[role, node, step.name, step.blocks, step.leg]
            total[0] += step.units
            total[1] += took_s
    return [
        Timed(role, node, {t: units * f for t, f in script.work(name, blocks, leg).items()}, took_s)
        for (role, node, name, blocks, leg), (units, took_s) in sums.items()
        if took_s
    ]


def _computations(
    plan: Plan, outcomes: Mapping[int, Outcome]
) -> Iterator[tuple[int, int, Step, float, bool]]:
    """Each one's role and node, its seconds had it had all of that node, and whether it ended."""
    for device, outcome in outcomes.items():
        edge, _, share, _ = plan[device]
        nodes = {"device": (0, device, 1.0), "edge": (1, edge, share or 1.0)}
        cut_short = outcome.cut_short()
        for index in *outcome.finished, *cut_short:
            if (step := outcome.chain[index]).resource in nodes and step.amount and step.charged:
                role, node, part = nodes[step.resource]
                took_s = cut_short.get(index) or outcome.durations[index]
                yield role, node, step, took_s * part, index not in cut_short
