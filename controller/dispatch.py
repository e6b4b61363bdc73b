"""Between the round loop and a planner: the situation that it is shown."""

import math
from collections.abc import Sequence

import numpy as np

from controller import costing
from controller.rules import Rules
from splitcore.arrays import ByRole, Floats, Ints
from splitcore.planning import Costs, Estimates, Past, Planner, Situation
from splitcore.scenario import Scenario
from splitcore.script import Script, exchange_s
from splitcore.steps import Plan
from splitcore.world import Conditions


class Dispatcher:
    def __init__(self, scenario: Scenario, script: Script, delay_s: Floats) -> None:
        self._scenario, self._script = scenario, script
        self._delay_s = delay_s if delay_s.any() else None
        self._rules = rules = Rules(scenario, script)
        self._cuts, self._option = rules.cuts, rules.option

        sizes, of_device = np.unique(script.batch_sizes, return_inverse=True)
        totals = costing.totals(script, self._cuts, sizes.tolist())
        # In memory the cuts lie outermost, as in the situation's times.
        self._totals = totals.transpose(0, 2, 1).take(of_device, axis=2).transpose(0, 2, 1)
        self._totals.flags.writeable = False
        self._routes: Floats | None = None
        if script.overlaps:
            routes = costing.routes(script, self._cuts, sizes.tolist(), totals)
            self._routes = routes[:, :, of_device]
            self._routes.flags.writeable = False
        linked = scenario.edges.count > 1 and scenario.edges.topology not in ("none", ())
        exchanged = (script.weight_bytes(script.exchanged_blocks(cuts)) for cuts in self._cuts)
        self._exchange_s = linked * np.array([exchange_s(scenario, size) for size in exchanged])
        self._moves: dict[int, Floats] = {}

    def plan(self, planner: Planner, situation: Situation, present: ByRole[list[int]]) -> Plan:
        """The planner's plan, by device id and edge id, with every share filled in."""
        return self._rules.vetted(planner.plan(situation), present, situation.round)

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
            shared=self._rules.shared,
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
