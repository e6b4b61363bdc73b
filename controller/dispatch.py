"""Between the round loop and a planner: what it is shown, and the check on what it answers."""

import math
import operator
from collections import Counter
from collections.abc import Sequence

import numpy as np

from splitcore.errors import SplitbedError
from splitcore.planning import Costs, Estimates, Planner, Situation
from splitcore.scenario import Scenario
from splitcore.steps import Assignment, Plan, Script
from splitcore.world import ByRole, Conditions, Floats

_RESOURCES = "device", "edge", "up", "down"


class Dispatcher:
    def __init__(self, scenario: Scenario, script: Script, planner: Planner) -> None:
        self._scenario, self._script, self._planner = scenario, script, planner
        self._shared = scenario.edges.shared and not script.scheme.takes_turns
        self._cuts = script.profile.legal_cuts(script.scheme)
        if not self._cuts:
            raise SplitbedError(f"model: it has no legal cuts; {self._rule()}")
        self._option = {cuts: option for option, cuts in enumerate(self._cuts)}

        # Costs are sums over the very steps that a round would run.
        sizes, of_device = np.unique(script.batch_sizes, return_inverse=True)
        totals = np.zeros((len(_RESOURCES), len(sizes), len(self._cuts)))
        for row, size in enumerate(sizes.tolist()):
            for option, cuts in enumerate(self._cuts):
                for step in script.chain(cuts, size):
                    totals[_RESOURCES.index(step.resource), row, option] += (
                        step.amount * step.charged
                    )
        self._totals = totals[:, of_device]
        self._moves: dict[int, Floats] = {}

    def plan(
        self,
        round_number: int,
        present: ByRole[list[int]],
        conditions: Conditions,
        estimates: ByRole[Estimates],
        placed: Plan,
    ) -> Plan:
        """The planner's plan, by device id and edge id, with every share filled in."""
        situation = self.situation(round_number, present, conditions, estimates, placed)
        proposed = self._planner.plan(situation)
        try:
            plan = self._checked(proposed, present)
            return self._with_shares(plan)
        except ValueError as problem:
            name = self._scenario.planner.name
            raise SplitbedError(f"planner {name}, round {round_number}: {problem}") from None

    def situation(
        self,
        round_number: int,
        present: ByRole[list[int]],
        conditions: Conditions,
        estimates: ByRole[Estimates],
        placed: Plan,
    ) -> Situation:
        devices, edges = (np.array(nodes) for nodes in present)
        links = np.ix_(devices, edges)
        settings = self._scenario.edges
        return Situation(
            round=round_number,
            cuts=self._cuts,
            costs=Costs(*self._totals[:, devices], *self._move_bytes(present.devices, placed)),
            devices=Estimates(*(column[devices] for column in estimates.devices)),
            edges=Estimates(*(column[edges] for column in estimates.edges)),
            uplink_bps=conditions.uplink_bps[links],
            downlink_bps=conditions.downlink_bps[links],
            capacity=np.full(len(edges), min(settings.capacity or len(devices), len(devices))),
            shared=self._shared,
            deadline_s=self._scenario.deadline or math.inf,
            takes_turns=self._script.scheme.takes_turns,
        )

    def _move_bytes(self, devices: Sequence[int], placed: Plan) -> Floats:
        """Bytes up and down, by device and option, to get there from where its blocks are."""
        moves = np.zeros((2, len(devices), len(self._cuts)))
        for row, device in enumerate(devices if self._script.scheme.private_parts else ()):
            if device in placed:
                moves[:, row] = self._moves_from(self._option[placed[device].cuts])
        return moves

    def _moves_from(self, origin: int) -> Floats:
        if origin not in self._moves:
            moves = self._moves[origin] = np.zeros((2, len(self._cuts)))
            for option, cuts in enumerate(self._cuts):
                for step in self._script.moves(self._cuts[origin], cuts):
                    moves[int(step.resource == "down"), option] += step.amount * step.charged
        return self._moves[origin]

    def _checked(self, proposed: Plan, present: ByRole[list[int]]) -> Plan:
        plan = {}
        for row, (column, cuts, share) in sorted(proposed.items()):
            if not (0 <= row < len(present.devices) and 0 <= column < len(present.edges)):
                raise ValueError(f"there is no device {row} or no edge {column} to put it on")
            # A scheme that never cuts takes any planner's association, and ignores its cuts.
            cuts = tuple(cuts) if any(self._script.scheme.cut_counts) else ()
            if (option := self._option.get(cuts)) is None:
                raise ValueError(f"cuts {list(map(int, cuts))} are not legal; {self._rule()}")
            if share is not None and not 0 < share <= 1 + 1e-9:
                raise ValueError(f"a share must be above 0 and at most 1, not {share}")
            share = None if share is None else float(share)
            edge = present.edges[operator.index(column)]
            plan[present.devices[row]] = Assignment(edge, self._cuts[option], share)
        capacity = self._scenario.edges.capacity or math.inf
        for edge, load in Counter(assignment.edge for assignment in plan.values()).items():
            if load > capacity:
                raise ValueError(f"edge-{edge} has {load} devices, over its capacity of {capacity}")
        return plan

    def _with_shares(self, plan: Plan) -> Plan:
        """What the planner has not allocated goes evenly to the edge's other split devices."""
        shared = self._shared
        left: dict[int, float] = {}
        takers: Counter[int] = Counter()
        for edge, cuts, share in plan.values():
            if cuts and shared:
                left[edge] = left.get(edge, 1.0) - (share or 0.0)
                takers[edge] += share is None
        for edge, rest in left.items():
            if rest < (1e-9 if takers[edge] else -1e-9):
                raise ValueError(f"the shares of edge-{edge} add up to more than all of it")
        return {
            device: Assignment(
                edge,
                cuts,
                (share or (left[edge] / takers[edge] if shared else 1.0)) if cuts else None,
            )
            for device, (edge, cuts, share) in plan.items()
        }

    def _rule(self) -> str:
        profile = self._script.profile
        length = len(profile.blocks)
        form = (
            "[i, j] with 1 <= i < j" if 2 in self._script.scheme.cut_counts else "[i] with 1 <= i"
        )
        rule = f"the model has {length} blocks, so {self._scenario.scheme} cuts at {form}"
        rule += f" <= {length - 1}"
        if profile.tied:
            groups = " and ".join(str(list(group)) for group in profile.tied)
            rule += f", and needs blocks {groups}, which share weights, on one side"
        return rule
