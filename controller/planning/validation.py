"""Validates every planner's plan, and fills in the shares that it leaves open."""

import math
from collections import Counter
from collections.abc import Mapping
from operator import index

import numpy as np

from splitcore.arrays import ByRole
from splitcore.config.scenario import Scenario
from splitcore.config.units import SIZE
from splitcore.errors import SplitbedError
from splitcore.schedule.builder import DeviceKind, ScheduleBuilder
from splitcore.schedule.steps import Assignment, Plan, clusters


class PlanValidator:
    """Checks a plan's cuts, edge capacity, memory, shares and airtime."""

    def __init__(self, scenario: Scenario, builder: ScheduleBuilder) -> None:
        self._scenario, self._builder = scenario, builder
        self.shared = scenario.edges.shared and not builder.scheme.takes_turns
        self.cuts = tuple(builder.legal_cuts())
        if not self.cuts:
            raise SplitbedError(f"model: it has no legal cuts; {self._cut_rule()}")
        self.option = {cuts: option for option, cuts in enumerate(self.cuts)}
        groups = scenario.device_groups()
        self._memory = {d: group.memory for d, group in enumerate(groups) if group.memory}
        """The devices that have a limit."""
        if self._memory or scenario.edges.memory:
            self._check_some_cuts_fit()

    def validate(self, proposed: Plan, present: ByRole[list[int]], round_number: int) -> Plan:
        """Return the checked plan, with the situation's indices replaced by node ids."""
        try:
            return self._with_shares(self._check(proposed, present))
        except (ValueError, TypeError) as problem:
            name = self._scenario.planner.name
            kinds = "devices and edges are whole numbers, and cuts a tuple such as (1, 4)"
            reason = kinds if isinstance(problem, TypeError) else problem
            raise SplitbedError(f"planner {name}, round {round_number}: {reason}") from None

    def _check(self, proposed: Plan, present: ByRole[list[int]]) -> Plan:
        plan, (devices, edges) = {}, present
        # A scheme that never cuts takes any planner's association, and ignores its cuts.
        never_cuts = not any(self._builder.scheme.cut_counts)
        if not (isinstance(proposed, Mapping) and all(map(_is_assignment, proposed.values()))):
            raise ValueError(
                f"a plan is a dict from each device to its Assignment, not {proposed!r:.60}"
            )
        for row, (column, cuts, share, airtime) in sorted(proposed.items()):
            if not (0 <= index(row) < len(devices) and 0 <= index(column) < len(edges)):
                raise ValueError(f"there is no device {row} or no edge {column} to put it on")
            if (option := self.option.get(() if never_cuts else tuple(cuts))) is None:
                raise ValueError(
                    f"cuts {np.asarray(cuts).tolist()} are not legal; {self._cut_rule()}"
                )
            plan[devices[row]] = Assignment(
                edges[column], self.cuts[option], _fraction(share), _fraction(airtime)
            )
        capacity = self._scenario.edges.capacity or math.inf
        for edge, load in Counter(assignment.edge for assignment in plan.values()).items():
            if load > capacity:
                raise ValueError(f"edge-{edge} has {load} devices, over its capacity of {capacity}")
        self._check_memory(plan)
        if any(assignment.airtime for assignment in plan.values()):
            if not self._scenario.world.shared_medium:
                raise ValueError(
                    "a rate is a ceiling; to share out airtime, set world.shared_medium"
                )
            even = 1 / self._scenario.device_count
            if sum(assignment.airtime or even for assignment in plan.values()) > 1 + 1e-9:
                raise ValueError("the devices' airtime adds up to more than all of it")
        return plan

    def _check_memory(self, plan: Plan) -> None:
        builder = self._builder
        for device in self._memory.keys() & plan.keys():
            cuts, limit = plan[device].cuts, self._memory[device]
            if (needed := builder.memory(cuts, builder.kinds[device]).device_bytes) > limit:
                where = f"at cuts {list(cuts)}" if cuts else "for the whole model"
                raise ValueError(f"device-{device} needs {_shortfall(needed, limit, where)}")
        if edge_limit := self._scenario.edges.memory:
            for edge, cluster in clusters(plan).items():
                if (needed := builder.edge_memory_bytes(cluster)) > edge_limit:
                    where = f"for the bodies of its devices ({len(cluster)})"
                    raise ValueError(f"edge-{edge} needs {_shortfall(needed, edge_limit, where)}")

    def _check_some_cuts_fit(self) -> None:
        builder, edge_limit = self._builder, self._scenario.edges.memory or math.inf
        first: dict[tuple[DeviceKind, float], int] = {}
        for device, kind in enumerate(builder.kinds):
            first.setdefault((kind, self._memory.get(device, math.inf)), device)
        for (kind, limit), device in first.items():
            own = np.array([builder.memory(cuts, kind).device_bytes for cuts in self.cuts])
            alone = ({device: Assignment(0, cuts)} for cuts in self.cuts)
            on_edge = np.array([builder.edge_memory_bytes(each) for each in alone])
            if not (own <= limit).any():
                least = own[on_edge <= max(edge_limit, on_edge.min())].min()
                problem = _shortfall(least, limit, "at least")
                raise SplitbedError(f"devices.memory: no cuts fit; device-{device} needs {problem}")
            if (least := on_edge[own <= limit].min()) > edge_limit:
                problem = _shortfall(least, edge_limit, f"at least for device-{device}'s body")
                raise SplitbedError(f"edges.memory: no cuts fit; an edge needs {problem}")

    def _with_shares(self, plan: Plan) -> Plan:
        """What the planner has not allocated goes evenly to the others that use the edge."""
        decodes = self._builder.decodes_updates
        left: dict[int, float] = {}
        open_shares: Counter[int] = Counter()
        for edge, cuts, share, _ in plan.values() if self.shared else ():
            if cuts or decodes:
                left[edge] = left.get(edge, 1.0) - (share or 0.0)
                open_shares[edge] += share is None
        for edge, rest in left.items():
            if rest < (1e-9 if open_shares[edge] else -1e-9):
                raise ValueError(f"the shares of edge-{edge} add up to more than all of it")
        even = {edge: left[edge] / count for edge, count in open_shares.items() if count}
        return {
            device: Assignment(
                edge, cuts, (share or even.get(edge, 1.0)) if cuts or decodes else None, airtime
            )
            for device, (edge, cuts, share, airtime) in plan.items()
        }

    def _cut_rule(self) -> str:
        profile = self._builder.profile
        length = len(profile.blocks)
        form = (
            "[i, j] with 1 <= i < j" if 2 in self._builder.scheme.cut_counts else "[i] with 1 <= i"
        )
        rule = f"the model has {length} blocks, so {self._scenario.scheme} cuts at {form}"
        rule += f" <= {length - 1}"
        if (privacy := self._scenario.privacy).least_head > 1 or privacy.least_tail > 1:
            rule += f", with a head of {privacy.least_head} or more and a tail of "
            rule += f"{privacy.least_tail} or more for privacy"
        if shown := [n for n, block in enumerate(profile.blocks, 1) if block.shows_samples]:
            rule += f", but with no i in {shown}, where the samples themselves would cross"
        if profile.tied:
            groups = " and ".join(str(list(group)) for group in profile.tied)
            rule += f", and needs blocks {groups}, which share weights, on one side"
        return rule


def _shortfall(needed: float, limit: float, where: str) -> str:
    """Describe a shortfall. The need is rounded up to four digits, so that limit suffices."""
    unit = 10 ** max(math.floor(math.log10(needed)) - 3, 0)
    rounded = float(math.ceil(needed / unit) * unit)
    return f"{SIZE.show(rounded)} of memory {where}, but has {SIZE.show(limit)}"


def _fraction(share: float | None) -> float | None:
    if share is not None and not 0 < share <= 1 + 1e-9:
        raise ValueError(f"a share must be above 0 and at most 1, not {share}")
    return None if share is None else float(share)


def _is_assignment(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 4
