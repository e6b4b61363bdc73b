"""Starting a run on a testbed, local or attached, and following it to its end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

from splitbed.aside import run_aside
from splitbed.attach import attached
from splitbed.local import local_testbed
from splitbed.run_folder import Record, RunFolder
from splitcore import usercode
from splitcore.data.sources import fingerprint
from splitcore.errors import SplitbedError
from splitcore.interrupt import Interrupt, Interrupted
from splitcore.scenario import Scenario
from splitcore.wire import rpc
from splitcore.wire.rpc import Broken, Stream
from splitcore.wire.v1.controller_pb2 import Command, Start, Stop
from splitcore.wire.v1.worker_pb2 import Job


class Watcher(Protocol):
    def notice(self, text: str) -> None: ...

    def started(self, folder: RunFolder) -> None: ...

    def round(self, record: Record) -> None: ...


class Watchers:
    """Several as one."""

    def __init__(self, *watchers: Watcher) -> None:
        self._watchers = watchers

    def notice(self, text: str) -> None:
        for watcher in self._watchers:
            watcher.notice(text)

    def started(self, folder: RunFolder) -> None:
        for watcher in self._watchers:
            watcher.started(folder)

    def round(self, record: Record) -> None:
        for watcher in self._watchers:
            watcher.round(record)


def launch(
    scenario: Scenario, name: str, out: Path | None, attach: str | None, watcher: Watcher
) -> RunFolder:
    """Run a scenario. The first Ctrl-C or SIGTERM ends it in order, and a second at once.

    The run has a thread and an event loop of its own, and the watcher is called there. So the
    caller may be on any thread, and inside a loop such as Jupyter's.
    """
    job = make_job(scenario)
    folder = RunFolder(out, name, job)
    stop, abandon = asyncio.Event(), Interrupt()

    def on_signal() -> None:
        if stop.is_set() or not folder.is_open:
            abandon.fire()
        stop.set()

    run_aside(_launch(scenario, job, folder, attach, watcher, stop, abandon), on_signal)
    return folder


def make_job(scenario: Scenario) -> Job:
    job = Job(scenario_json=scenario.model_dump_json())
    for key, file in scenario.user_files():
        try:
            job.files.update(usercode.gather(Path(file)))
        except (SplitbedError, OSError) as error:
            raise SplitbedError(f"{key}: {error}") from None
    if not scenario.model_is_profile:
        job.data_fingerprint = fingerprint(scenario.data)
    return job


async def _launch(
    scenario: Scenario,
    job: Job,
    folder: RunFolder,
    attach: str | None,
    watcher: Watcher,
    stop: asyncio.Event,
    abandon: Interrupt,
) -> None:
    watcher.notice(f"reaching the testbed at {attach}" if attach else "starting the testbed")
    try:
        async with (
            abandon.allowed(),
            attached(attach) if attach else local_testbed(scenario) as controller,
        ):
            stream = controller.open(rpc.CONTROLLER, "Run")
            with suppress(Broken):  # the read that follows has the reason
                await stream.write(Command(start=Start(job=job, exact_fleet=not attach)))
            async with _stopping(stream, stop):
                await _follow(stream, folder, watcher)
    except Interrupted:
        if not folder.is_open:
            raise
        folder.close("interrupted")
    except (Broken, SplitbedError) as error:
        problem = "the controller went away" if isinstance(error, Broken) else str(error)
        if not folder.is_open:
            raise SplitbedError(problem) from None
        folder.close("failed", problem)


@asynccontextmanager
async def _stopping(stream: Stream, stop: asyncio.Event) -> AsyncIterator[None]:
    async def pass_on() -> None:
        await stop.wait()
        with suppress(Broken, SplitbedError):
            await stream.write(Command(stop=Stop()))

    task = asyncio.create_task(pass_on())
    try:
        yield
    finally:
        task.cancel()


async def _follow(stream: Stream, folder: RunFolder, watcher: Watcher) -> None:
    while True:
        event = await stream.read()
        match event.WhichOneof("event"):
            case "notice":
                watcher.notice(event.notice)
            case "started":
                folder.open(event.started)
                watcher.started(folder)
            case "nodes_json":
                folder.set_nodes(event.nodes_json)
            case "round_json":
                watcher.round(folder.add_round(event.round_json))
            case "model":
                folder.add_model_piece(event.model.owner, event.model.data)
            case "ended":
                folder.close(event.ended.status, event.ended.error, event.ended.scores_json)
                return
