"""Simulated rounds in this process, for callers that want many runs and no records."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from controller import plugins
from controller.fleet import SimulatedFleet
from controller.merits import Played
from controller.rounds import Rounds
from controller.trace_files import read_traces
from controller.workload import Workload
from splitcore.interrupt import Interrupt
from splitcore.scenario import Scenario
from splitcore.usercode import UserFiles
from splitcore.world import World

T = TypeVar("T")


def simulate(scenario: Scenario, workload: Workload, keep: Callable[[Played], T]) -> list[T]:
    """What `keep` takes from each round."""
    files = UserFiles({})
    world = World(scenario, read_traces(scenario, files))
    planner, estimator = plugins.planner(scenario, files), plugins.estimator(scenario, files, world)
    rounds = Rounds(scenario, workload, world, planner, estimator, SimulatedFleet(scenario), files)

    kept: list[T] = []

    async def play() -> None:
        never = Interrupt()
        for number in range(1, scenario.rounds + 1):
            kept.append(keep(await rounds.play(number, never)))

    asyncio.run(play())
    return kept
