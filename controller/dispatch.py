"""Between the round loop and a planner: what it is shown, and the check on what it answers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import index

import numpy as np

from controller import costing
from splitcore.arrays import ByRole, Floats, Ints
from splitcore.errors import SplitbedError
from splitcore.planning import Costs, Estimates, Past, Planner, Situation
from splitcore.scenario import Scenario
from splitcore.script import Script, exchange_s
from splitcore.steps import Assignment, Plan
from splitcore.world import Conditions


class Dispatcher:
    def __init__(self, scenario: Scenario, script: Script, delay_s: Floats) -> None:
        self._scenario, self._script = scenario, script
        self._delay_s = delay_s if delay_s.any() else None
        self._shared = scenario.edges.shared and not script.scheme.takes_turns
        self._cuts = script.legal_cuts()
        if not self._cuts:
            raise SplitbedError(f"model: it has no legal cuts; {self._rule()}")
        self._option = {cuts: option for option, cuts in enumerate(self._cuts)}

        sizes, of_device = np.unique(script.batch_sizes, return_inverse=True)
        totals = costing.totals(script, self._cuts, sizes.tolist())
        # In memory the cuts lie outermost, as in the situation's times.
        self._totals = totals.transpose(0, 2, 1).take(of_device, axis=2).transpose(0, 2, 1)
        self._totals.flags.writeable = False
        self._routes: Floats | None = None
        if script.overlaps:
            self._routes = costing.routes(script, self._cuts, sizes.tolist(), totals)[
                :, :, of_device
            ]
            self._routes.flags.writeable = False
        linked = scenario.edges.count > 1 and scenario.edges.topology not in ("none", ())
        exchanged = (script.weight_bytes(script.exchanged_blocks(cuts)) for cuts in self._cuts)
        self._exchange_s = linked * np.array([exchange_s(scenario, size) for size in exchanged])
        self._moves: dict[int, Floats] = {}

    def plan(self, planner: Planner, situation: Situation, present: ByRole[list[int]]) -> Plan:
        """The planner's plan, by device id and edge id, with every share filled in."""
        proposed = planner.plan(situation)
        try:
            return self._with_shares(self._checked(proposed, present))
        except (ValueError, TypeError) as problem:
            name = self._scenario.planner.name
            kinds = "devices and edges are whole numbers, and cuts a tuple such as (1, 4)"
            said = kinds if isinstance(problem, TypeError) else problem
            raise SplitbedError(f"planner {name}, round {situation.round}: {said}") from None

    def situation(
        self,
        round_number: int,
        present: ByRole[list[int]],
        conditions: Conditions,
        estimates: ByRole[Estimates],
        placed: Plan,
        waited: Ints | None = None,
        doubts: ByRole[Floats] | None = None,
    ) -> Situation:
        scenario, count = self._scenario, len(present.devices)
        devices, edges = (
            slice(None) if len(nodes) == len(all_of_them.counts) else np.array(nodes)
            for nodes, all_of_them in zip(present, estimates, strict=True)
        )
        return Situation(
            round=round_number,
            cuts=self._cuts,
            costs=Costs(*self._totals[:, devices], *self._move_bytes(present.devices, placed)),
            devices=Estimates(*(column[devices].copy() for column in estimates.devices)),
            edges=Estimates(*(column[edges].copy() for column in estimates.edges)),
            uplink_bps=conditions.uplink_bps[devices][:, edges].copy(),
            downlink_bps=conditions.downlink_bps[devices][:, edges].copy(),
            capacity=np.full(len(present.edges), min(scenario.edges.capacity or count, count)),
            shared=self._shared,
            deadline_s=scenario.deadline or math.inf,
            takes_turns=self._script.scheme.takes_turns,
            delay_s=None if self._delay_s is None else self._delay_s[devices].copy(),
            even_airtime=1 / scenario.device_count if scenario.world.shared_medium else None,
            seed=scenario.seed,
            known_past=None if waited is None else self._past(present, placed, waited[devices]),
            known_doubts=doubts and ByRole(doubts.devices[devices], doubts.edges[edges]),
            overlapped=None if self._routes is None else self._routes[:, :, devices],
            edge_switch_s=scenario.edges.switch,
            known_exchange_s=self._exchange_s.copy(),
        )

    def _past(self, present: ByRole[list[int]], placed: Plan, waited: Ints) -> Past:
        column = {edge: column for column, edge in enumerate(present.edges)}
        last = [placed.get(device) for device in present.devices]
        edges = [column.get(each.edge, -1) if each else -1 for each in last]
        options = [self._option[each.cuts] if each else -1 for each in last]
        return Past(np.array(edges), np.array(options), waited.copy())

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
        plan, (devices, edges) = {}, present
        # A scheme that never cuts takes any planner's association, and ignores its cuts.
        never_cuts = not any(self._script.scheme.cut_counts)
        kinds = set(map(type, proposed.values())) if isinstance(proposed, Mapping) else {object}
        if not all(issubclass(kind, tuple) for kind in kinds) or set(
            map(len, proposed.values())
        ) - {4}:
            raise ValueError(
                f"a plan is a dict from each device to its Assignment, not {proposed!r:.60}"
            )
        for row, (column, cuts, share, airtime) in sorted(proposed.items()):
            if not (0 <= index(row) < len(devices) and 0 <= index(column) < len(edges)):
                raise ValueError(f"there is no device {row} or no edge {column} to put it on")
            if (option := self._option.get(() if never_cuts else tuple(cuts))) is None:
                raise ValueError(f"cuts {np.asarray(cuts).tolist()} are not legal; {self._rule()}")
            plan[devices[row]] = Assignment(
                edges[column], self._cuts[option], _fraction(share), _fraction(airtime)
            )
        capacity = self._scenario.edges.capacity or math.inf
        for edge, load in Counter(assignment.edge for assignment in plan.values()).items():
            if load > capacity:
                raise ValueError(f"edge-{edge} has {load} devices, over its capacity of {capacity}")
        if any(assignment.airtime for assignment in plan.values()):
            if not self._scenario.world.shared_medium:
                raise ValueError(
                    "a rate is a ceiling; to share out airtime, set world.shared_medium"
                )
            even = 1 / self._scenario.device_count
            if sum(assignment.airtime or even for assignment in plan.values()) > 1 + 1e-9:
                raise ValueError("the devices' airtime adds up to more than all of it")
        return plan

    def _with_shares(self, plan: Plan) -> Plan:
        """What the planner has not allocated goes evenly to the others that use the edge."""
        decodes = self._script.decodes_updates
        left: dict[int, float] = {}
        takers: Counter[int] = Counter()
        for edge, cuts, share, _ in plan.values() if self._shared else ():
            if cuts or decodes:
                left[edge] = left.get(edge, 1.0) - (share or 0.0)
                takers[edge] += share is None
        for edge, rest in left.items():
            if rest < (1e-9 if takers[edge] else -1e-9):
                raise ValueError(f"the shares of edge-{edge} add up to more than all of it")
        even = {edge: left[edge] / count for edge, count in takers.items() if count}
        return {
            device: Assignment(
                edge, cuts, (share or even.get(edge, 1.0)) if cuts or decodes else None, airtime
            )
            for device, (edge, cuts, share, airtime) in plan.items()
        }

    def _rule(self) -> str:
        profile = self._script.profile
        length = len(profile.blocks)
        form = (
            "[i, j] with 1 <= i < j" if 2 in self._script.scheme.cut_counts else "[i] with 1 <= i"
        )
        rule = f"the model has {length} blocks, so {self._scenario.scheme} cuts at {form}"
        rule += f" <= {length - 1}"
        if (privacy := self._scenario.privacy).least_head > 1 or privacy.least_tail > 1:
            rule += f", with a head of {privacy.least_head} or more and a tail of "
            rule += f"{privacy.least_tail} or more for privacy"
        if profile.tied:
            groups = " and ".join(str(list(group)) for group in profile.tied)
            rule += f", and needs blocks {groups}, which share weights, on one side"
        return rule


def _fraction(share: float | None) -> float | None:
    if share is not None and not 0 < share <= 1 + 1e-9:
        raise ValueError(f"a share must be above 0 and at most 1, not {share}")
    return None if share is None else float(share)
