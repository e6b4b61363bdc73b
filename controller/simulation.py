"""Simulated rounds in this process, for callers that want many runs and no records."""

import asyncio
from collections.abc import Callable

from controller import plugins
from controller.cast import Cast
from controller.merits import Played
from controller.rounds import Rounds
from controller.simulated import SimulatedFleet
from controller.trace_files import read_traces
from controller.workload import Workload
from splitcore.interrupt import Interrupt
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles


def simulate[T](scenario: Scenario, workload: Workload, keep: Callable[[Played], T]) -> list[T]:
    """What `keep` takes from each round."""
    files = UserFiles({})
    cast, decider = Cast(scenario, workload), plugins.decider(scenario, files)
    rounds = Rounds(cast, read_traces(scenario, files), decider, SimulatedFleet(cast))
    kept: list[T] = []

    async def play() -> None:
        never = Interrupt()
        for number in range(1, scenario.rounds + 1):
            kept.append(keep(await rounds.play(number, never)))

    asyncio.run(play())
    return kept
