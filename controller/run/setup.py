"""Builds a `RoundLoop` from a client's request, and from a checkpoint if the run resumes."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict

from controller.backends.simulated import SimulatedBackend
from controller.checkpoint.checkpoint import Checkpoint
from controller.checkpoint.plugin_state import PluginState, UnsavableState
from controller.loop.rounds import RoundLoop
from controller.membership.members import Membership
from controller.membership.node_registry import NodeRegistry
from controller.planning import plugins
from controller.run.client_stream import Client
from controller.run.trace_files import read_traces
from controller.run.workload import Workload, prepare
from splitcore.arrays import ByRole
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError
from splitcore.ids import NodeId, Role
from splitcore.runtime import malloc_tuning
from splitcore.runtime.process import compute, preload
from splitcore.usercode import UserFiles, digests
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Event, Member, Start
lazy from controller.backends.live.backend import LiveBackend
lazy from controller.backends.live.worker_table import WorkerTable


class RunSetup:
    """Finds the workers, loads the data and the model, and later assembles checkpoints."""

    def __init__(
        self, start: Start, saved: Checkpoint | None, membership: Membership, client: Client
    ) -> None:
        self._start, self._saved, self._membership, self._client = start, saved, membership, client
        self._given = plugins.with_defaults(Scenario.model_validate_json(start.job.scenario_json))
        self.scenario = self._given
        """The scenario, with the numbers of nodes that the run began with."""
        self._compute = saved.facts["compute"] if saved else self._given.emulation.compute
        self.rounds_done: int = saved.facts["round"] if saved else 0
        self._notes: list[str] = []
        """What the user has been told about this run. Its summary keeps them."""

    async def rounds(self, cleanup: AsyncExitStack) -> RoundLoop:
        """The loop, ready for its next round. `cleanup` gets what must be closed after the run."""
        files = UserFiles(self._start.job.files)
        cleanup.callback(files.close)
        policy, traces = plugins.make_policy(self._given, files), read_traces(self._given, files)
        self._files, self._plugins = files, PluginState(policy.plugins(), files)
        for note in self._saved.facts.get("notes", ()) if self._saved else ():
            await self._note(note)
        if self._plugins.problem:
            await self._note(str(self._plugins.problem))
        members = None if self._given.clock == "simulated" else await self._wait_for_workers()
        registry = self._registry(await self._workload(files))
        if members is None:
            rounds = RoundLoop(registry, traces, policy, SimulatedBackend(registry))
            self._restore(rounds)
            return rounds

        await self._client.send(Event(notice="warming up"))
        sent = traces.values() if self.scenario.clock == "realtime" else ()
        self._worker_table = worker_table = WorkerTable(self._membership, self._start.job, sent)
        last = self._saved.facts["members"] if self._saved else {}
        worker_table.add_slots(
            registry, {node: ParseDict(each, Member()) for node, each in last.items()}
        )
        backend = LiveBackend(registry, worker_table, self._client.inject)
        cleanup.push_async_callback(worker_table.close)
        self._restore(rounds := RoundLoop(registry, traces, policy, backend))
        up_to_date = (
            rounds.saved_after(self.rounds_done) if self._saved else [w.node for w in worker_table]
        )
        nodes = [*up_to_date, *(worker.node for worker in worker_table)]
        assigned, _ = worker_table.match(
            [*members.edges, *members.devices], rounds.availability.absent(), nodes
        )
        await worker_table.fill_slots(registry, assigned, all_needed=True)
        rounds.availability.unrecorded = assigned.keys() - up_to_date
        await rounds.start()
        return rounds

    async def checkpoint_files(self, rounds: RoundLoop, rounds_done: int) -> dict[str, bytes]:
        """Files by name. Empty if a plug-in cannot be saved, which the user is told once."""
        try:
            return self._checkpoint(rounds, rounds_done).files()
        except UnsavableState as problem:
            if not self._plugins.problem:
                self._plugins.problem = problem
                await self._note(str(problem))
            return {}

    async def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)
            await self._client.send(Event(notice=f"note: {text}"))

    def _checkpoint(self, rounds: RoundLoop, rounds_done: int) -> Checkpoint:
        registry, absent = rounds.registry, rounds.availability.absent()
        live = () if self.scenario.clock == "simulated" else self._worker_table
        facts: dict[str, Any] = {
            "round": rounds_done,
            "scenario": self.scenario.model_dump(mode="json"),
            "compute": self._compute,
            "data": _digest(registry.workload),
            "files": digests(self._start.job.files),
            "notes": self._notes,
            "shards": registry.workload.shards,
            "edges": registry.counts.edges,
            "workers": [
                sum(NodeId(role, number) not in absent for number in range(count))
                for role, count in zip(Role, registry.counts, strict=True)
            ],
            "members": {worker.id: MessageToDict(worker.member) for worker in live},
        }
        return Checkpoint.of(facts, rounds.state(), self._plugins, rounds.backend.store.states)

    async def _wait_for_workers(self) -> ByRole[list[Member]]:
        preload("splitcore.learning.model_factory")
        await self._client.send(Event(notice="waiting for devices and edges"))
        stated = self._given.device_count, self._given.edges.count
        wanted = ByRole(*(self._saved.facts["workers"] if self._saved else stated))
        members = await self._membership.wait_for_workers(
            wanted, exact=self._start.exact_node_counts
        )
        if not self._start.resume:
            self.scenario = self._given.with_node_counts(len(members.devices), len(members.edges))
            if (found := (len(members.devices), len(members.edges))) != stated:
                await self._note(
                    f"the run uses the testbed's replicas (devices: {found[0]}, edges: {found[1]}) "
                    f"instead of the scenario's counts (devices: {stated[0]}, edges: {stated[1]})"
                )
        return members

    def _as_timed(self) -> Scenario:
        """The scenario, with the `emulation.compute` that a resumed run's earlier rounds used."""
        emulation = self.scenario.emulation.model_copy(update={"compute": self._compute})
        return self.scenario.model_copy(update={"emulation": emulation})

    def _registry(self, workload: Workload) -> NodeRegistry:
        registry = NodeRegistry(self._as_timed(), workload)
        if self._saved is not None:
            if self._saved.facts["data"] != _digest(workload):
                raise SplitbedError("data: it is not the data that the run was trained on so far")
            registry.resize(self._saved.facts["shards"], self._saved.facts["edges"])
        return registry

    def _restore(self, rounds: RoundLoop) -> None:
        if self._saved is not None:
            rounds.backend.store.states.update(self._saved.nodes)
            with self._files.wrap_user_errors("restoring the planner and the estimator"):
                state = self._saved.decoded(self._plugins, rounds.state())
            rounds.restore(state)

    async def _workload(self, files: UserFiles) -> Workload:
        await self._client.send(Event(notice="loading the data and the model"))
        loop, quiet_until = asyncio.get_running_loop(), 0.0

        def on_progress(text: str) -> None:
            """Runs on the compute thread. Raises if the client has gone, which ends the work."""
            nonlocal quiet_until
            if (now := time.monotonic()) >= quiet_until:
                quiet_until, told = now + 1, self._client.send(Event(notice=text))
                asyncio.run_coroutine_threadsafe(told, loop).result(SILENCE_S)

        fingerprint = self._start.job.data_fingerprint
        workload = await compute(prepare, self._as_timed(), files, fingerprint, on_progress)
        malloc_tuning.return_freed_memory()
        return workload


def _digest(workload: Workload) -> str | None:
    return workload.model_and_data.dataset.digest if workload.model_and_data else None
