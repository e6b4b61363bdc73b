"""Turns a round's measured steps into observed node speeds for the estimator."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from controller.loop.deadline import Outcome
from splitcore.arrays import ByRole
from splitcore.ids import Role
from splitcore.schedule.steps import Plan, Step


def observed_speeds(plan: Plan, outcomes: Mapping[int, Outcome]) -> ByRole[Mapping[int, float]]:
    """Work / seconds, for each node that computed. A late device's finished steps count.

    A node that finished no step gets its upper bound, work / elapsed time of the step that the
    deadline cut short. Otherwise it would stay unexplored, and make every round last until the
    deadline.
    """
    flops: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    seconds: list[dict[int, float]] = [defaultdict(float), defaultdict(float)]
    bounds: list[dict[int, float]] = [{}, {}]
    for role, node, step, took_s, finished in _computations(plan, outcomes):
        work = step.work_or_bytes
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


def _computations(
    plan: Plan, outcomes: Mapping[int, Outcome]
) -> Iterator[tuple[Role, int, Step, float, bool]]:
    """Yield (role, node, step, seconds scaled to a 100% share, finished) per computation."""
    for device, outcome in outcomes.items():
        edge, _, share, _ = plan[device]
        nodes = {"device": (Role.DEVICE, device, 1.0), "edge": (Role.EDGE, edge, share or 1.0)}
        cut_short = outcome.cut_short()
        for index in *outcome.finished, *cut_short:
            if (
                (step := outcome.step_list[index]).resource in nodes
                and step.work_or_bytes
                and step.charged
            ):
                role, node, part = nodes[step.resource]
                took_s = cut_short.get(index) or outcome.durations[index]
                yield role, node, step, took_s * part, index not in cut_short
