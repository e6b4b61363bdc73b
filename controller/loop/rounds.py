"""The round loop, the same on every clock and for every scheme. Read `RoundLoop.run_round`.

A round takes the nodes that are present, draws the world's conditions, and asks the policy for a
plan. For block migration and then for training, the schedule builder makes step lists, the backend
runs them, and the results that met the deadline are committed. The edges then exchange models, and
the measured times go back to the estimator.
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
from splitcore.config.faults import SUDDEN_FAULTS
from splitcore.config.world import TraceFile
from splitcore.errors import SplitbedError
from splitcore.ids import NodeId, Role
from splitcore.runtime.interrupt import Interrupt
from splitcore.schedule import timeline
from splitcore.schedule.builder import ScheduleBuilder, exchange_s
from splitcore.schedule.steps import Assignment, Phase, Plan
from splitcore.world.links import BandwidthTrace, LinkMap
from splitcore.world.world import Conditions, World, as_seen


class RoundLoop:
    """Runs rounds one after another, and holds the controller's state between them."""

    def __init__(
        self,
        registry: NodeRegistry,
        traces: Mapping[TraceFile, BandwidthTrace],
        policy: Policy,
        backend: Backend,
    ) -> None:
        self.registry, self.backend, self._energy = registry, backend, EnergyAccount()
        self._nodes, self._store = backend.nodes, backend.store
        self.availability = Availability(registry, backend.nodes, self._energy.empty)
        self._traces, self._policy = traces, policy
        self._placed: dict[int, Assignment] = {}
        """Each device's last assignment. Under psl and u-psl, its cuts say what it holds."""
        self._saved: dict[NodeId, tuple[int, Assignment | None]] = {}
        """By node: the last round after which it was saved, and a device's assignment then."""
        self._deadline_s = registry.scenario.deadline or math.inf
        self._time_s = 0.0
        self._model_keeper = ModelKeeper(registry, backend.store, self.availability)
        self._scores: Scores | None = None
        self._rebuild_world()

    async def start(self) -> None:
        await self.backend.calibrate(self._builder, self._world, warm_up=True)

    async def run_round(self, number: int, stop: Interrupt) -> RoundResult:
        """Run one round.

        `stop` can interrupt the wait for nodes, or a running phase. After a fault, a block
        migration or a call to a user's plug-in, the round finishes first.
        """
        # 1. Find the nodes of this round, and restore those that return.
        async with stop.allowed():
            await self.availability.wait_for_each_role(number)
        await self._save_nodes(self._model_keeper.begin_round(number), number - 1)
        round_members = await self.availability.begin_round(number)
        saved_at = {
            node.number: at for node, (at, _) in self._saved.items() if node.role is Role.EDGE
        }
        round_members = round_members._replace(
            inherited=await self._model_keeper.restore_lost_model(round_members, saved_at)
        )
        restored = await self._restore_arrivals(round_members.arrived)
        restored |= {
            NodeId(Role.EDGE, edge): saved_at[source]
            for edge, source in round_members.inherited.items()
        }

        # 2. Draw the true conditions, and plan on what the controller may see of them.
        began, world, before = time.monotonic(), self._world, self._placed
        world.slowed, native_devices = self.availability.slowed(), self._nodes.native_devices()
        truth = self.backend.conditions(world.conditions(number))
        link_dynamics = {
            at: c
            for at, c in world.link_dynamics(self._time_s).items()
            if at[0] not in native_devices
        }
        seen = as_seen(truth, link_dynamics)
        inputs = RoundInputs(
            number, round_members.present, before, seen, link_dynamics, self._energy.left_j()
        )
        plan = (decision := self._policy.decide(inputs)).plan
        regret = self._policy.regret(inputs, plan, truth)
        await self._nodes.inject(
            [each for each in round_members.fault_events if each.kind in SUDDEN_FAULTS]
        )
        # A fault or a user's plug-in may have changed state, so the round can no longer be dropped.
        stop = Interrupt() if round_members.fault_events or self._policy.has_user_plugin else stop

        # 3. Migrate the blocks of devices whose cuts have changed.
        migration = self._builder.block_migration(plan, before)
        moved = await self._run_phase(number, migration, truth, link_dynamics, 0.0, stop)
        ready = {d: a for d, a in plan.items() if d not in moved or moved[d].status == "ok"}
        stop = Interrupt() if moved else stop
        placed = await self._commit_migration(ready, moved)

        # 4. Train, then aggregate the results that met the deadline.
        start_s = max((outcome.end_s for outcome in moved.values()), default=0.0)
        training = self._builder.training(ready if start_s < self._deadline_s else {}, before)
        trained = dict(await self._run_phase(number, training, truth, link_dynamics, start_s, stop))
        if cut_off := self._energy.cut_off(moved, trained):
            trained = without_dependants(training, trained | cut_off)
        _check_losses(number, trained)
        here = {*round_members.present.edges, *round_members.catching_up}
        links = [link for link in world.topology.links(number) if link[1] in here]
        exchanged = await self._commit_training(plan, trained, links)
        if any(outcome.status == "ok" for outcome in trained.values()):
            self._model_keeper.saved = frozenset()
        self._placed = placed
        self._nodes.dismiss(self.availability.absent())

        # 5. Give the measurements to the estimator, and account for time and energy.
        self._policy.learn(number, decision, trained)
        charged = self.registry.scenario.emulation.charge_weights
        planned = self._builder.exchanges(plan, links) if charged else ()
        largest = max((each.bytes for each in planned), default=0)
        result = RoundResult(
            number=number,
            context=world.context_index(number),
            present=ByRole(round_members.present.devices, self._nodes.present().edges),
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
        self._time_s += result.latency_s
        energy = self._energy.charge(
            round_members.present.devices, (moved, trained), cut_off, result.latency_s
        )
        return dataclasses.replace(result, energy=energy) if energy else result

    async def scores(self, after_round: int = 0) -> Scores:
        """The current model's test scores. Empty if `after_round` is not one that is evaluated.

        With the default of 0, as at the end of a run, it is evaluated unless `eval_every` is 0.
        """
        every = self.registry.scenario.train.eval_every
        if not every or (after_round % every and after_round != self.registry.scenario.rounds):
            return {}
        if self._scores is None:
            self._scores = await self._store.score(self._placed, self.availability.catching_up)
        return self._scores

    def models(self) -> AsyncIterator[tuple[str, bytes]]:
        return self._store.models(self._placed, self.availability.catching_up)

    async def save(self, after_round: int) -> bool:
        """Save the state of every present node. Absent nodes keep their last saved state.

        Returns whether an up-to-date edge was saved. If none was, a checkpoint is of no use.
        """
        roles = zip(Role, self._nodes.present(), strict=True)
        here = [NodeId(role, number) for role, numbers in roles for number in numbers]
        await self._save_nodes(here, after_round)
        edges = {number for role, number in self.saved_after(after_round) if role is Role.EDGE}
        return bool(edges - self.availability.catching_up.keys())

    @contextmanager
    def provisional_saves(self) -> Iterator[None]:
        """On exit, undo the saves made inside `with`, so that no returning node gets them."""
        kept, states, saved = dict(self._saved), dict(self._store.states), self._model_keeper.saved
        try:
            yield
        finally:
            self._saved, self._model_keeper.saved = kept, saved
            self._store.states.clear()
            self._store.states.update(states)

    def saved_models(self, after_round: int) -> Models:
        """A function that builds the models from the states just saved, in case they are needed."""
        saved = set(map(str, self.saved_after(after_round)))
        states = {node: state for node, state in self._store.states.items() if node in saved}
        stale = set(self.availability.catching_up)
        return partial(self._store.models, dict(self._placed), stale, states)

    def state(self) -> dict[str, Any]:
        """The controller's part of a checkpoint. The keys belong to the file format."""
        return self._policy.state() | {
            "placed": {device: tuple(each) for device, each in self._placed.items()},
            "kept": {tuple(n): (at, each and tuple(each)) for n, (at, each) in self._saved.items()},
            "afflicted": {
                tuple(node): each for node, each in self.availability.active_faults.items()
            },
            "catching_up": self.availability.catching_up,
            "time_s": self._time_s,
            "spent_j": self._energy.spent_j,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._placed = {device: Assignment(*each) for device, each in state["placed"].items()}
        self._saved = {
            NodeId(Role(role), number): (at, a and Assignment(*a))
            for (role, number), (at, a) in state["kept"].items()
        }
        self.availability.active_faults = {
            NodeId(Role(role), number): fault
            for (role, number), fault in state["afflicted"].items()
        }
        self.availability.catching_up, self._time_s = state["catching_up"], state["time_s"]
        self._energy.spent_j = state.get("spent_j", self._energy.spent_j)
        self._policy.restore(state)
        self._rebuild_world()
        self._nodes.dismiss(self.availability.absent())

    def saved_after(self, round_number: int) -> list[NodeId]:
        return [node for node, (at, _) in self._saved.items() if at == round_number]

    def _rebuild_world(self) -> None:
        """Make everything that depends on the number of nodes."""
        scenario, workload = self.registry.scenario, self.registry.workload
        self._world_counts = self.registry.counts
        self._world = World(scenario, self._traces)
        self._builder = ScheduleBuilder(
            scenario, workload.profile, workload.batch_sizes, workload.codec_costs
        )
        self._energy.fit(scenario)
        self._policy.fit(self.registry, self._builder, self._world)

    async def _save_nodes(self, nodes: list[NodeId], after_round: int) -> None:
        for node in await self._store.save(nodes):
            assignment = self._placed.get(node.number) if node.role is Role.DEVICE else None
            self._saved[node] = after_round, assignment
            self._model_keeper.note_saved(node)

    async def _restore_arrivals(self, arrived: Collection[NodeId]) -> dict[NodeId, int]:
        """Adjust to arrived nodes. Returns the round whose state each returning node now has."""
        known = self._world_counts
        if known != self.registry.counts:
            self._rebuild_world()
        if not arrived or self.registry.scenario.clock == "simulated":
            return {}
        await self.backend.calibrate(self._builder, self._world, warm_up=False)
        self._scores, restored = None, {}
        for node in (each for each in arrived if each.number < known[each.role]):
            restored[node], then = self._saved.get(node, (0, None))
            if node.role is Role.DEVICE and self._builder.scheme.private_parts:
                self._placed.pop(node.number, None)
                self._placed |= {node.number: then} if then else {}
        return restored

    async def _run_phase(
        self,
        number: int,
        phase: Phase,
        conditions: Conditions,
        link_dynamics: LinkMap,
        start_s: float,
        stop: Interrupt,
    ) -> Mapping[int, Outcome]:
        """Run a phase that starts `start_s` into the round, and apply the deadline to it."""
        if not phase.steps_by_device:
            return {}
        rates, left_s = timeline.step_rates(phase, conditions), self._deadline_s - start_s
        from_here = {link: dynamics.later(start_s) for link, dynamics in link_dynamics.items()}
        async with stop.allowed():
            reports = await self.backend.run_phase(number, phase, rates, from_here, left_s)
        return apply_deadline(phase, reports, rates, link_dynamics, start_s, self._deadline_s)

    async def _commit_migration(
        self, ready: Plan, moved: Mapping[int, Outcome]
    ) -> dict[int, Assignment]:
        """Commit the blocks that moved in time. Returns every device's assignment from now on."""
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
        await self.backend.merge(movers, resident)
        self._placed = placed
        return placed

    async def _commit_training(
        self, plan: Plan, trained: dict[int, Outcome], links: list[tuple[int, int]]
    ) -> list[Exchanged]:
        """Aggregate on the edges, and commit on the devices.

        If an edge is lost before any neighbour has received its model, its devices' work is lost
        too, and their entries in `trained` are changed to say so.
        """
        participants = {d: plan[d] for d, outcome in trained.items() if outcome.status == "ok"}
        exchanges, self._scores = self._builder.exchanges(participants, links), None
        exchanged = await self.backend.aggregate(
            participants, exchanges, self.availability.catching_up
        )
        self.availability.exchanged(exchanged)
        surviving = {*self._nodes.present().edges, *(each.source for each in exchanged)}
        for device in [d for d, each in participants.items() if each.edge not in surviving]:
            trained[device] = trained[device]._replace(status="lost")
            del participants[device]
        self.backend.commit(participants)
        return exchanged


def _check_losses(number: int, outcomes: Mapping[int, Outcome]) -> None:
    for device, outcome in outcomes.items():
        if (loss := outcome.report.loss) is not None and not math.isfinite(loss):
            raise SplitbedError(
                f"training diverged in round {number}: device-{device}'s loss is {loss}; "
                "try a lower train.lr"
            )
