"""The round loop, the same on every clock and for every scheme.

attendance -> world -> estimator -> planner -> steps -> fleet -> measurements -> estimator
"""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from controller.backends.base import Backend, Exchanged, Scores
from controller.loop.deadline import Outcome, apply_deadline, without_dependants
from controller.loop.energy import EnergyAccount
from controller.loop.recovery import ModelKeeper, Models
from controller.loop.result import RoundResult
from controller.membership.availability import Availability
from controller.membership.node_registry import NodeRegistry
from controller.planning.policy import Policy, RoundInputs
from splitcore.arrays import ByRole
from splitcore.config.faults import SUDDEN
from splitcore.config.world import TraceFile
from splitcore.errors import SplitbedError
from splitcore.ids import NodeId
from splitcore.runtime.interrupt import Interrupt
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder, exchange_s
from splitcore.schedule.steps import Assignment, Phase, Plan
from splitcore.world.links import BandwidthTrace, LinkMap
from splitcore.world.world import Conditions, World, as_seen


class RoundLoop:
    def __init__(
        self,
        registry: NodeRegistry,
        traces: Mapping[TraceFile, BandwidthTrace],
        decider: Policy,
        fleet: Backend,
    ) -> None:
        self.registry, self.fleet, self._energy = registry, fleet, EnergyAccount()
        self.availability = Availability(registry, fleet, self._energy.empty)
        self._traces, self._policy = traces, decider
        self._placed: dict[int, Assignment] = {}
        """Where each device last was. Where its parts are private, that says which it holds."""
        self._kept: dict[NodeId, tuple[int, Assignment | None]] = {}
        """By node: the last round after which its state was saved, and where it then was."""
        self._deadline_s = registry.scenario.deadline or math.inf
        self._time_s = 0.0
        self._keeper = ModelKeeper(registry, fleet, self.availability)
        self._scores: Scores | None = None
        self._set_the_stage()

    async def start(self) -> None:
        await self.fleet.fit(self._builder, self._world, None)

    async def play(self, number: int, stop: Interrupt) -> RoundResult:
        """A stop drops the round only if that leaves no trace. Otherwise the round ends first."""
        async with stop.allowed():
            await self.availability.wait_for_someone(number)
        await self._save_nodes(self._keeper.begin_round(number), number - 1)
        round_members = await self.availability.call(number)
        saved_at = {node.number: at for node, (at, _) in self._kept.items() if node.role}
        round_members = round_members._replace(
            inherited=await self._keeper.pass_on(round_members, saved_at)
        )
        restored = await self._welcome(round_members.arrived)
        restored |= {
            NodeId(1, edge): saved_at[source] for edge, source in round_members.inherited.items()
        }
        began, world, before = time.monotonic(), self._world, self._placed
        world.slowed, natives = self.availability.slowed(), self.fleet.natives()
        truth = self.fleet.conditions(world.conditions(number))
        link_dynamics = {
            at: c for at, c in world.link_dynamics(self._time_s).items() if at[0] not in natives
        }
        seen = as_seen(truth, link_dynamics)
        inputs = RoundInputs(
            number, round_members.present, before, seen, link_dynamics, self._energy.left_j()
        )
        plan = (decision := self._policy.decide(inputs)).plan
        regret = self._policy.regret(inputs, plan, truth)
        await self.fleet.inject([each for each in round_members.happened if each.kind in SUDDEN])
        stop = Interrupt() if round_members.happened or self._policy.has_user_plugin else stop

        handover = self._builder.handover(plan, before)
        moved = await self._perform(number, handover, truth, link_dynamics, 0.0, stop)
        ready = {d: a for d, a in plan.items() if d not in moved or moved[d].status == "ok"}
        stop = Interrupt() if moved else stop
        placed = await self._commit_handover(ready, moved)

        start_s = max((outcome.end_s for outcome in moved.values()), default=0.0)
        training = self._builder.training(ready if start_s < self._deadline_s else {}, before)
        trained = dict(await self._perform(number, training, truth, link_dynamics, start_s, stop))
        if cut_off := self._energy.cut_off(moved, trained):
            trained = without_dependants(training, trained | cut_off)
        _check_losses(number, trained)
        here = {*round_members.present.edges, *round_members.catching_up}
        links = [link for link in world.topology.links(number) if link[1] in here]
        exchanged = await self._commit_training(plan, trained, links)
        if any(outcome.status == "ok" for outcome in trained.values()):
            self._keeper.saved = frozenset()
        self._placed = placed
        self.fleet.dismiss(self.availability.held())

        self._policy.learn(number, decision, trained)
        charged = self.registry.scenario.emulation.charge_weights
        planned = self._builder.exchanges(plan, links) if charged else ()
        largest = max((each.bytes for each in planned), default=0)
        played = RoundResult(
            number=number,
            context=world.context_index(number),
            present=ByRole(round_members.present.devices, self.fleet.present().edges),
            round_members=round_members,
            restored=restored,
            conditions=inputs.seen,
            estimates=decision.estimates,
            plan=plan,
            predicted_s=decision.predicted_s,
            overrun=decision.overrun,
            predicted_exchange_s=exchange_s(self.registry.scenario, largest),
            builder=self._builder,
            moved=moved,
            trained=trained,
            exchanged=exchanged,
            regret=regret,
            shard_sizes=self.registry.workload.shard_sizes,
            deadline_s=self._deadline_s,
            began_s=self._time_s,
            wall_s=time.monotonic() - began,
        )
        self._time_s += played.latency_s
        energy = self._energy.charge(
            round_members.present.devices, (moved, trained), cut_off, played.latency_s
        )
        return dataclasses.replace(played, energy=energy) if energy else played

    async def scores(self, after_round: int = 0) -> Scores:
        """Of the model as it stands: after the rounds that are evaluated, and at any end."""
        every = self.registry.scenario.train.eval_every
        if not every or (after_round % every and after_round != self.registry.scenario.rounds):
            return {}
        if self._scores is None:
            self._scores = await self.fleet.score(self._placed, self.availability.catching_up)
        return self._scores

    def models(self) -> AsyncIterator[tuple[str, bytes]]:
        return self.fleet.models(self._placed, self.availability.catching_up)

    async def save(self, after_round: int) -> bool:
        """Take the state of every node that is here. The others keep what they last had.

        It is worth a checkpoint only if some edge has given the model as it now stands.
        """
        roles = enumerate(self.fleet.present())
        here = [NodeId(role, number) for role, numbers in roles for number in numbers]
        await self._save_nodes(here, after_round)
        edges = {number for role, number in self.saved_after(after_round) if role}
        return bool(edges - self.availability.catching_up.keys())

    @contextmanager
    def provisional_saves(self) -> Iterator[None]:
        """What is saved in here does not change the state that a returning node is given."""
        kept, states, saved = dict(self._kept), dict(self.fleet.states), self._keeper.saved
        try:
            yield
        finally:
            self._kept, self._keeper.saved = kept, saved
            self.fleet.states.clear()
            self.fleet.states.update(states)

    def saved_models(self, after_round: int) -> Models:
        """The models in the states that have just been saved, to be built later if needed."""
        saved = set(map(str, self.saved_after(after_round)))
        states = {node: state for node, state in self.fleet.states.items() if node in saved}
        stale = set(self.availability.catching_up)
        return partial(self.fleet.saved_models, states, dict(self._placed), stale)

    def state(self) -> dict[str, Any]:
        """What a checkpoint holds of the controller."""
        return self._policy.state() | {
            "placed": {device: tuple(each) for device, each in self._placed.items()},
            "kept": {tuple(n): (at, each and tuple(each)) for n, (at, each) in self._kept.items()},
            "afflicted": {
                tuple(node): each for node, each in self.availability.active_faults.items()
            },
            "catching_up": self.availability.catching_up,
            "time_s": self._time_s,
            "spent_j": self._energy.spent_j,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._placed = {device: Assignment(*each) for device, each in state["placed"].items()}
        self._kept = {
            NodeId(*n): (at, a and Assignment(*a)) for n, (at, a) in state["kept"].items()
        }
        self.availability.active_faults = {
            NodeId(*n): each for n, each in state["afflicted"].items()
        }
        self.availability.catching_up, self._time_s = state["catching_up"], state["time_s"]
        self._energy.spent_j = state.get("spent_j", self._energy.spent_j)
        self._policy.restore(state)
        self._set_the_stage()
        self.fleet.dismiss(self.availability.held())

    def saved_after(self, round_number: int) -> list[NodeId]:
        return [node for node, (at, _) in self._kept.items() if at == round_number]

    def _set_the_stage(self) -> None:
        scenario, workload = self.registry.scenario, self.registry.workload
        self._staged = self.registry.counts
        self._world = World(scenario, self._traces)
        self._builder = ScheduleBuilder(
            scenario, workload.profile, workload.batch_sizes, workload.codings
        )
        self._energy.fit(scenario)
        self._policy.fit(self.registry, self._builder, self._world)

    async def _save_nodes(self, nodes: list[NodeId], after_round: int) -> None:
        for node in await self.fleet.save(self.registry, nodes):
            self._kept[node] = after_round, None if node.role else self._placed.get(node.number)
            self._keeper.note_saved(node)

    async def _welcome(self, arrived: Collection[NodeId]) -> dict[NodeId, int]:
        """Returns, for each that has been here before, the round whose state it now has."""
        known = self._staged
        if known != self.registry.counts:
            self._set_the_stage()
        if not arrived or self.registry.scenario.clock == "simulated":
            return {}
        await self.fleet.fit(self._builder, self._world, arrived)
        self._scores, restored = None, {}
        for node in (each for each in arrived if each.number < known[each.role]):
            restored[node], then = self._kept.get(node, (0, None))
            if node.role == 0 and self._builder.scheme.private_parts:
                self._placed.pop(node.number, None)
                self._placed |= {node.number: then} if then else {}
        return restored

    async def _perform(
        self,
        number: int,
        phase: Phase,
        conditions: Conditions,
        link_dynamics: LinkMap,
        start_s: float,
        stop: Interrupt,
    ) -> Mapping[int, Outcome]:
        if not phase.steps_by_device:
            return {}
        rates, left_s = timeline.step_rates(phase, conditions), self._deadline_s - start_s
        from_here = {link: dynamics.later(start_s) for link, dynamics in link_dynamics.items()}
        async with stop.allowed():
            reports = await self.fleet.perform(number, phase, rates, from_here, left_s)
        return apply_deadline(phase, reports, rates, link_dynamics, start_s, self._deadline_s)

    async def _commit_handover(
        self, ready: Plan, moved: Mapping[int, Outcome]
    ) -> dict[int, Assignment]:
        """Returns where the devices are from now on."""
        before, placed = self._placed, self._placed | dict(ready)
        if not (movers := {device: ready[device] for device in moved if device in ready}):
            return placed
        resident: defaultdict[int, defaultdict[int, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for device, now in placed.items():
            body_before = self._builder.parts(before.get(device, now).cuts)[1]
            for block in set(self._builder.parts(now.cuts)[1]) & set(body_before):
                resident[now.edge][block] += self.registry.workload.shard_sizes[device]
        self._scores = None
        await self.fleet.merge(movers, resident)
        self._placed = placed
        return placed

    async def _commit_training(
        self, plan: Plan, trained: dict[int, Outcome], links: list[tuple[int, int]]
    ) -> list[Exchanged]:
        """An edge that is lost before anyone has heard from it takes its devices' work with it."""
        participants = {d: plan[d] for d, outcome in trained.items() if outcome.status == "ok"}
        exchanges, self._scores = self._builder.exchanges(participants, links), None
        exchanged = await self.fleet.aggregate(
            participants, exchanges, self.availability.catching_up
        )
        self.availability.exchanged(exchanged)
        lasting = {*self.fleet.present().edges, *(each.source for each in exchanged)}
        for device in [d for d, each in participants.items() if each.edge not in lasting]:
            trained[device] = trained[device]._replace(status="lost")
            del participants[device]
        self.fleet.commit(participants)
        return exchanged


def _check_losses(number: int, outcomes: Mapping[int, Outcome]) -> None:
    for device, outcome in outcomes.items():
        if (loss := outcome.report.loss) is not None and not math.isfinite(loss):
            raise SplitbedError(
                f"training diverged in round {number}: device-{device}'s loss is {loss}; "
                "try a lower train.lr"
            )
