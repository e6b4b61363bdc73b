"""Starting a run on a testbed, local or attached, and following it to its end."""

import asyncio
import math
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from splitbed.aside import run_aside
from splitbed.attach import attached
from splitbed.containers import Containers
from splitbed.job import make_job
from splitbed.local import local_testbed
from splitbed.run_folder import RunFolder
from splitbed.watcher import Watcher
from splitcore.errors import SplitbedError, one_line
from splitcore.interrupt import Interrupt, Interrupted
from splitcore.scenario import Scenario
from splitcore.wire import rpc
from splitcore.wire.pieces import pieces
from splitcore.wire.rpc import Broken, Peer, Stream
from splitcore.wire.v1.controller_pb2 import Command, Fault, Start, Stop

_REPEAT_S = 0.5
"""Wrappers such as `timeout` pass on a signal that its process group has had already."""

Inflict = Callable[[Fault], None]
Send = Callable[[Command], Awaitable[None]]


def launch(
    scenario: Scenario, name: str, out: Path | None, attach: str | None, watcher: Watcher
) -> RunFolder:
    """Run a scenario. Ctrl-C, SIGTERM or SIGHUP ends it in order, and a further Ctrl-C at once.

    A watcher that raises BrokenPipeError also ends it in order.

    The run has a thread and an event loop of its own, and the watcher is called there. So the
    caller may be on any thread, and inside a loop such as Jupyter's.
    """
    with RunFolder(out, name, make_job(scenario)) as folder:
        carry_out(scenario, (scenario.device_count, scenario.edges.count), folder, attach, watcher)
    return folder


def carry_out(
    scenario: Scenario,
    workers: tuple[int, int],
    folder: RunFolder,
    attach: str | None,
    watcher: Watcher,
) -> None:
    """A local testbed starts that many devices and edges."""
    stop, abandon = asyncio.Event(), Interrupt()
    first_signal_at = math.inf

    def on_signal(number: int) -> None:
        nonlocal first_signal_at
        first_signal_at = min(first_signal_at, now := time.monotonic())
        if not folder.is_open or (number == signal.SIGINT and now - first_signal_at > _REPEAT_S):
            abandon.fire()
        stop.set()

    watcher.notice(f"reaching the testbed at {attach}" if attach else "starting the testbed")
    testbed = _standing(scenario, attach) if attach else local_testbed(scenario, workers)
    start = Start(job=folder.job, exact_fleet=not attach, resume=folder.resumes)
    run_aside(_launch(testbed, start, folder, watcher, stop, abandon), on_signal)


@asynccontextmanager
async def _standing(scenario: Scenario, address: str) -> AsyncIterator[tuple[Peer, Inflict]]:
    async with attached(address) as controller:
        if scenario.clock == "simulated" or all(each.kind == "slow" for each in scenario.faults):
            yield controller, _no_faults
            return
        with closing(await asyncio.to_thread(Containers, address)) as containers:
            yield controller, containers.inflict


def _no_faults(fault: Fault) -> None:
    raise SplitbedError("the scenario asks for no such thing")


async def _launch(
    testbed: AbstractAsyncContextManager[tuple[Peer, Inflict]],
    start: Start,
    folder: RunFolder,
    watcher: Watcher,
    stop: asyncio.Event,
    abandon: Interrupt,
) -> None:
    try:
        async with abandon.allowed(), testbed as (controller, inflict):
            stream, writing = controller.open(rpc.CONTROLLER, "Run"), asyncio.Lock()

            async def send(command: Command) -> None:
                with suppress(Broken):  # the read that follows has the reason
                    async with writing:
                        await stream.write(command)

            await send(Command(start=start))
            for piece in pieces(folder.checkpoint.files()) if start.resume else ():
                await send(Command(checkpoint=piece))
            async with _stopping(send, stop):
                await _follow(stream, folder, watcher, stop, partial(_do_fault, inflict, send))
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
async def _stopping(send: Send, stop: asyncio.Event) -> AsyncIterator[None]:
    async def pass_on() -> None:
        await stop.wait()
        with suppress(SplitbedError):
            await send(Command(stop=Stop()))

    task = asyncio.create_task(pass_on())
    try:
        yield
    finally:
        task.cancel()


async def _do_fault(inflict: Inflict, send: Send, fault: Fault) -> None:
    problem = ""
    try:
        await asyncio.to_thread(inflict, fault)
    except (SplitbedError, OSError) as error:
        problem = one_line(error)
    await send(Command(fault_done=problem))


async def _follow(
    stream: Stream,
    folder: RunFolder,
    watcher: Watcher,
    stop: asyncio.Event,
    do_fault: Callable[[Fault], Awaitable[None]],
) -> None:
    def show[T](call: Callable[[T], None], news: T) -> None:
        try:
            call(news)
        except BrokenPipeError:
            stop.set()

    while True:
        event = await stream.read()
        match event.WhichOneof("event"):
            case "notice":
                folder.add_notice(event.notice)
                show(watcher.notice, event.notice)
            case "started":
                folder.open(event.started)
                show(watcher.started, folder)
                for record in folder.earlier_rounds():
                    show(watcher.round, record)
            case "checkpoint":
                folder.add_checkpoint_piece(event.checkpoint.name, event.checkpoint.data)
            case "fault":
                await do_fault(event.fault)
            case "nodes_json":
                folder.set_nodes(event.nodes_json)
            case "round_json":
                show(watcher.round, folder.add_round(event.round_json))
            case "model":
                folder.add_model_piece(event.model.owner, event.model.data)
            case "ended":
                if not folder.is_open:  # it was stopped before it started
                    raise Interrupted
                folder.close(event.ended.status, event.ended.error, event.ended.scores_json)
                return
