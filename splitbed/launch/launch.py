"""Starting a run on a testbed, local or attached, and following it to its end."""

import asyncio
import math
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from splitbed.launch.attach import attached
from splitbed.launch.callbacks import Callback
from splitbed.launch.docker_faults import DockerFaults
from splitbed.launch.local import local_testbed
from splitbed.launch.loop_thread import run_on_loop_thread
from splitbed.results.writer import RunFolder
from splitbed.scenarios.job import make_job
from splitcore.config.scenario import Scenario
from splitcore.errors import SplitbedError, one_line
from splitcore.runtime.interrupt import Interrupt, Interrupted
from splitcore.wire import rpc
from splitcore.wire.file_chunks import pieces
from splitcore.wire.rpc import ConnectionLost, Peer, Stream
from splitcore.wire.v1.controller_pb2 import Command, Fault, Start, Stop

_REPEAT_S = 0.5
"""A repeat within this time is the same signal: wrappers such as `timeout` send it twice."""

Inject = Callable[[Fault], None]
Send = Callable[[Command], Awaitable[None]]


def launch(
    scenario: Scenario, name: str, out: Path | None, attach: str | None, callback: Callback
) -> RunFolder:
    """Run a scenario. Ctrl-C, SIGTERM or SIGHUP stops it cleanly, and a second Ctrl-C at once.

    A callback that raises BrokenPipeError also stops it cleanly.

    The run has its own thread and event loop, where the callback is called. So the caller may be on
    any thread, or inside a loop such as Jupyter's.
    """
    with RunFolder(out, name, make_job(scenario)) as folder:
        execute(scenario, (scenario.device_count, scenario.edges.count), folder, attach, callback)
    return folder


def execute(
    scenario: Scenario,
    workers: tuple[int, int],
    folder: RunFolder,
    attach: str | None,
    callback: Callback,
) -> None:
    """Run into an existing `folder`. `workers` is the (devices, edges) for a local testbed."""
    stop, abandon = asyncio.Event(), Interrupt()
    first_signal_at = math.inf

    def on_signal(number: int) -> None:
        nonlocal first_signal_at
        first_signal_at = min(first_signal_at, now := time.monotonic())
        if not folder.is_open or (number == signal.SIGINT and now - first_signal_at > _REPEAT_S):
            abandon.fire()
        stop.set()

    callback.notice(f"reaching the testbed at {attach}" if attach else "starting the testbed")
    testbed = _standing_testbed(scenario, attach) if attach else local_testbed(scenario, workers)
    start = Start(job=folder.job, exact_node_counts=not attach, resume=folder.resumes)
    run_on_loop_thread(_launch(testbed, start, folder, callback, stop, abandon), on_signal)


@asynccontextmanager
async def _standing_testbed(scenario: Scenario, address: str) -> AsyncIterator[tuple[Peer, Inject]]:
    async with attached(address) as controller:
        if scenario.clock == "simulated" or all(fault.kind == "slow" for fault in scenario.faults):
            yield controller, _no_faults
            return
        with closing(await asyncio.to_thread(DockerFaults, address)) as faults:
            yield controller, faults.inject


def _no_faults(fault: Fault) -> None:
    raise SplitbedError("the scenario has no fault that the client must inject")


async def _launch(
    testbed: AbstractAsyncContextManager[tuple[Peer, Inject]],
    start: Start,
    folder: RunFolder,
    callback: Callback,
    stop: asyncio.Event,
    abandon: Interrupt,
) -> None:
    try:
        async with abandon.allowed(), testbed as (controller, inject):
            stream, writing = controller.open(rpc.CONTROLLER, "Run"), asyncio.Lock()

            async def send(command: Command) -> None:
                with suppress(ConnectionLost):  # the next read raises it, with the reason
                    async with writing:
                        await stream.write(command)

            await send(Command(start=start))
            for piece in pieces(folder.checkpoint.files()) if start.resume else ():
                await send(Command(checkpoint=piece))
            async with _forwarding_stop(send, stop):
                await _handle_events(
                    stream, folder, callback, stop, partial(_inject_fault, inject, send)
                )
    except Interrupted:
        if not folder.is_open:
            raise
        folder.close("interrupted")
    except (ConnectionLost, SplitbedError) as error:
        problem = "the controller went away" if isinstance(error, ConnectionLost) else str(error)
        if not folder.is_open:
            raise SplitbedError(problem) from None
        folder.close("failed", problem)


@asynccontextmanager
async def _forwarding_stop(send: Send, stop: asyncio.Event) -> AsyncIterator[None]:
    async def forward() -> None:
        await stop.wait()
        with suppress(SplitbedError):
            await send(Command(stop=Stop()))

    task = asyncio.create_task(forward())
    try:
        yield
    finally:
        task.cancel()


async def _inject_fault(inject: Inject, send: Send, fault: Fault) -> None:
    problem = ""
    try:
        await asyncio.to_thread(inject, fault)
    except (SplitbedError, OSError) as error:
        problem = one_line(error)
    await send(Command(fault_done=problem))


async def _handle_events(
    stream: Stream,
    folder: RunFolder,
    callback: Callback,
    stop: asyncio.Event,
    inject_fault: Callable[[Fault], Awaitable[None]],
) -> None:
    def notify[T](call: Callable[[T], None], argument: T) -> None:
        try:
            call(argument)
        except BrokenPipeError:
            stop.set()

    while True:
        event = await stream.read()
        match event.WhichOneof("event"):
            case "notice":
                folder.add_notice(event.notice)
                notify(callback.notice, event.notice)
            case "started":
                folder.open(event.started)
                notify(callback.started, folder)
                for record in folder.earlier_rounds():
                    notify(callback.round, record)
            case "checkpoint":
                folder.add_checkpoint_piece(event.checkpoint.name, event.checkpoint.data)
            case "fault":
                await inject_fault(event.fault)
            case "nodes_json":
                folder.set_nodes(event.nodes_json)
            case "round_json":
                notify(callback.round, folder.add_round(event.round_json))
            case "model":
                folder.add_model_piece(event.model.owner, event.model.data)
            case "ended":
                if not folder.is_open:  # the run was stopped before it started
                    raise Interrupted
                folder.close(event.ended.status, event.ended.error, event.ended.scores_json)
                return
