"""One run, from a client's request to the trained model, told to the client as events."""

import asyncio
import json
import os
import platform
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.metadata import version

from pydantic_core import to_json

from controller import plugins
from controller.fleet import Fleet, SimulatedFleet
from controller.membership import Membership
from controller.records import record
from controller.rounds import Rounds
from controller.trace_files import read_traces
from controller.workload import Workload, prepare
from splitcore import heap, host
from splitcore.arrays import ByRole
from splitcore.errors import SplitbedError
from splitcore.interrupt import Interrupt, Interrupted
from splitcore.process import compute
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles
from splitcore.wire.link import CHUNK_BYTES
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Ended, Event, ModelPiece, Start, Started
from splitcore.world import World

_LIBRARIES = "splitbed", "torch", "grpcio", "numpy", "scipy"


class Run:
    def __init__(
        self,
        start: Start,
        membership: Membership,
        emit: Callable[[Event], Awaitable[None]],
        stop: Interrupt,
    ) -> None:
        self._start, self._membership, self._emit, self._stop = start, membership, emit, stop
        self._nodes_json = ""

    async def carry_out(self) -> None:
        """Whatever fails before the first round is raised. Later failures end the run in order."""
        async with AsyncExitStack() as cleanup:
            async with self._stop.allowed():
                rounds = await self._prepare(cleanup)
            ended = Ended(status="finished")
            try:
                for number in range(1, rounds.scenario.rounds + 1):
                    played = await rounds.play(number, self._stop)
                    line = record(
                        played, rounds.workload, rounds.fleet, await rounds.scores(number)
                    )
                    await self._tell_nodes(rounds.fleet)
                    await self._emit(Event(round_json=to_json(line, inf_nan_mode="null")))
            except Interrupted:
                ended.status = "interrupted"
            except SplitbedError as error:
                ended.status, ended.error = "failed", str(error)
            try:
                ended.scores_json = json.dumps(await rounds.scores())
                async for owner, content in rounds.fleet.models(rounds.placed):
                    await self._send_model(owner, content)
            except SplitbedError as error:
                ended.status, ended.error = "failed", ended.error or str(error)
            await self._tell_nodes(rounds.fleet)
        await self._emit(Event(ended=ended))

    async def _prepare(self, cleanup: AsyncExitStack) -> Rounds:
        job = self._start.job
        files = UserFiles(job.files)
        cleanup.callback(files.close)
        scenario = plugins.with_defaults(Scenario.model_validate_json(job.scenario_json))
        planner, traces = plugins.planner(scenario, files), read_traces(scenario, files)

        fleet: Fleet
        if scenario.clock == "simulated":
            workload = await self._workload(scenario, files)
            fleet = SimulatedFleet(scenario)
        else:
            await self._emit(Event(notice="waiting for devices and edges"))
            wanted = ByRole(scenario.device_count, scenario.edges.count)
            members = await self._membership.muster(wanted, exact=self._start.exact_fleet)
            scenario = scenario.for_fleet(len(members.devices), len(members.edges))
            job.scenario_json = scenario.model_dump_json()
            workload = await self._workload(scenario, files)
            # Imported here because a simulation of a profile never needs torch.
            from controller.live.fleet import LiveFleet

            await self._emit(Event(notice="warming up"))
            fleet = LiveFleet(scenario, workload, members, self._membership.token)
        cleanup.push_async_callback(fleet.close)

        world = World(scenario, traces)
        estimator = plugins.estimator(scenario, files, world)
        rounds = Rounds(scenario, workload, world, planner, estimator, fleet, files)
        await fleet.start(job, rounds.script, world)
        await self._announce(scenario, workload, fleet)
        return rounds

    async def _workload(self, scenario: Scenario, files: UserFiles) -> Workload:
        await self._emit(Event(notice="loading the data and the model"))
        loop, quiet_until = asyncio.get_running_loop(), 0.0

        async def notify(text: str) -> None:
            await self._emit(Event(notice=text))

        def say(text: str) -> None:
            """From the compute thread. It raises once the client has gone, which ends the work."""
            nonlocal quiet_until
            if (now := time.monotonic()) >= quiet_until:
                quiet_until = now + 1
                asyncio.run_coroutine_threadsafe(notify(text), loop).result(SILENCE_S)

        workload = await compute(prepare, scenario, files, self._start.job.data_fingerprint, say)
        heap.return_freed_memory()
        return workload

    async def _announce(self, scenario: Scenario, workload: Workload, fleet: Fleet) -> None:
        facts = {
            "time_scale": fleet.time_scale,
            "data": workload.material.describe() if workload.material else None,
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
        await self._tell_nodes(fleet)

    async def _tell_nodes(self, fleet: Fleet) -> None:
        own = {"id": "controller", "role": "controller", "host": socket.gethostname()}
        nodes_json = json.dumps([own | {"pid": os.getpid(), "status": "ok"}, *fleet.nodes()])
        if nodes_json != self._nodes_json:
            self._nodes_json = nodes_json
            await self._emit(Event(nodes_json=nodes_json))

    async def _send_model(self, owner: str, content: bytes) -> None:
        for start in range(0, len(content), CHUNK_BYTES):
            piece = ModelPiece(owner=owner, data=content[start : start + CHUNK_BYTES])
            await self._emit(Event(model=piece))
        await self._emit(Event(model=ModelPiece(owner=owner)))
