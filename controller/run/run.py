"""One run: all its rounds, its checkpoints and its final model, sent to the client as events."""

import json
import os
import platform
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version

from pydantic_core import to_json

from controller.backends.base import Backend
from controller.checkpoint.checkpoint import Timer
from controller.loop.records import record
from controller.loop.recovery import REST_FACTOR, ModelLost, RecoveryPoint
from controller.loop.rounds import RoundLoop
from controller.membership.node_registry import NodeRegistry
from controller.run.client_stream import Client
from controller.run.hardware_notes import hardware_notes
from controller.run.setup import RunSetup
from splitcore.config.scenario import Scenario
from splitcore.errors import AllNodesLost, SplitbedError
from splitcore.runtime import host
from splitcore.runtime.interrupt import Interrupted
from splitcore.runtime.pauses import awake_time
from splitcore.wire.framing import CHUNK_BYTES
from splitcore.wire.v1.controller_pb2 import Ended, Event, ModelPiece, Started

_LIBRARIES = "splitbed", "torch", "grpcio", "numpy", "scipy"


class RunExecution:
    """Takes a run from set-up to its `Ended` event."""

    def __init__(self, setup: RunSetup, client: Client) -> None:
        self._setup, self._client, self._emit = setup, client, client.send
        self._rounds_done = setup.rounds_done
        self._nodes_json = ""
        self._recovery: RecoveryPoint | None = None
        self._next_in_memory_at = 0.0

    async def execute(self) -> None:
        """A failure before the first round is raised. A later one ends the run as "failed"."""
        async with AsyncExitStack() as cleanup:
            async with self._client.stop.allowed():
                rounds = await self._setup.rounds(cleanup)
            await self._announce(self._setup.scenario, rounds.registry, rounds.backend)
            if self._rounds_done:
                self._recovery = RecoveryPoint(
                    self._rounds_done, rounds.saved_models(self._rounds_done), {}
                )
            ended = Ended(status="finished")
            try:
                await self._run_to_the_end(rounds, ended)
                ended.scores_json = json.dumps(await rounds.scores())
                await self._send_models(rounds.models())
            except SplitbedError as error:
                ended.status, ended.error = "failed", ended.error or str(error)
                if isinstance(error, ModelLost | AllNodesLost):
                    await self._send_recovery_point(ended)
            await self._send_node_list(rounds.backend)
        await self._emit(Event(ended=ended))

    async def _run_to_the_end(self, rounds: RoundLoop, ended: Ended) -> None:
        try:
            await self._run_rounds(rounds)
        except Interrupted:
            ended.status = "interrupted"
            await self._checkpoint(rounds)
        except ModelLost:
            raise  # the edges that are present have nothing worth saving
        except SplitbedError as error:
            ended.status, ended.error = "failed", str(error)
            if isinstance(error, AllNodesLost):  # other errors come mid-round
                await self._checkpoint(rounds)

    async def _send_recovery_point(self, ended: Ended) -> None:
        """Send the latest checkpoint and its model, since the nodes can no longer give one."""
        if (point := self._recovery) is None:
            return
        ended.scores_json = ""
        if point.unsent:
            await self._client.send_checkpoint(point.unsent)
        with suppress(SplitbedError):  # the run has failed already, and the checkpoint is safe
            await self._send_models(point.models())
            if point.round < self._rounds_done:
                ended.error += f"; the saved model and checkpoint are of round {point.round}"

    async def _run_rounds(self, rounds: RoundLoop) -> None:
        timer = Timer(scenario := self._setup.scenario)
        for number in range(self._rounds_done + 1, scenario.rounds + 1):
            result = await rounds.run_round(number, self._client.stop)
            line = record(
                result, rounds.registry.workload, rounds.backend, await rounds.scores(number)
            )
            await self._send_node_list(rounds.backend)
            await self._emit(Event(round_json=to_json(line, inf_nan_mode="null")))
            self._rounds_done = number
            if timer.is_due(number):
                began = awake_time()
                await self._checkpoint(rounds)
                timer.saved(awake_time() - began)
            elif scenario.checkpoint_every and scenario.clock != "simulated":
                await self._save_in_memory_if_at_risk(rounds)

    async def _save_in_memory_if_at_risk(self, rounds: RoundLoop) -> None:
        availability, began = rounds.availability, awake_time()
        due = began >= self._next_in_memory_at and len(availability.model_holders()) == 1
        if due or availability.will_lose_every_holder(self._rounds_done + 1):
            with rounds.provisional_saves():
                await self._save(rounds)
            self._next_in_memory_at = began + (1 + REST_FACTOR) * (awake_time() - began)

    async def _checkpoint(self, rounds: RoundLoop) -> None:
        if (point := await self._save(rounds)) and point.unsent:
            await self._client.send_checkpoint(point.unsent)
            self._recovery = point._replace(unsent={})

    async def _save(self, rounds: RoundLoop) -> RecoveryPoint | None:
        if not (self._rounds_done and await rounds.save(self._rounds_done)):
            return None
        files = await self._setup.checkpoint_files(rounds, self._rounds_done)
        self._recovery = RecoveryPoint(
            self._rounds_done, rounds.saved_models(self._rounds_done), files
        )
        return self._recovery

    async def _announce(self, scenario: Scenario, registry: NodeRegistry, backend: Backend) -> None:
        workload = registry.workload
        facts = {
            "time_scale": backend.host_timing().time_scale,
            "data": workload.model_and_data.describe() if workload.model_and_data else None,
            "notes": workload.model_and_data.notes if workload.model_and_data else [],
            "hardware": hardware_notes(registry.scenario, workload.profile, workload.batch_sizes),
            "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
            "host": {
                "name": socket.gethostname(),
                "platform": platform.platform(),
                "cores": host.cores(),
            },
        }
        started = Started(
            scenario_json=scenario.model_dump_json(),
            profile_json=workload.profile.model_dump_json(indent=2, exclude_none=True),
            facts_json=json.dumps(facts),
        )
        await self._emit(Event(started=started))
        await self._send_node_list(backend)

    async def _send_node_list(self, backend: Backend) -> None:
        own = {"id": "controller", "role": "controller", "host": socket.gethostname()}
        nodes_json = json.dumps(
            [own | {"pid": os.getpid(), "status": "ok"}, *backend.nodes.describe()]
        )
        if nodes_json != self._nodes_json:
            self._nodes_json = nodes_json
            await self._emit(Event(nodes_json=nodes_json))

    async def _send_models(self, models: AsyncIterator[tuple[str, bytes]]) -> None:
        async for owner, content in models:
            for start in range(0, len(content), CHUNK_BYTES):
                piece = ModelPiece(owner=owner, data=content[start : start + CHUNK_BYTES])
                await self._emit(Event(model=piece))
            await self._emit(Event(model=ModelPiece(owner=owner)))
