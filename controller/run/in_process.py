"""Simulated rounds in this process, for callers that want many runs and no records."""

import asyncio
from collections.abc import Callable

from controller.backends.simulated import SimulatedBackend
from controller.loop.result import RoundResult
from controller.loop.rounds import RoundLoop
from controller.membership.node_registry import NodeRegistry
from controller.planning import plugins
from controller.run.trace_files import read_traces
from controller.run.workload import Workload
from splitcore.config.scenario import Scenario
from splitcore.runtime.interrupt import Interrupt
from splitcore.usercode import UserFiles


def simulate[T](
    scenario: Scenario, workload: Workload, keep: Callable[[RoundResult], T]
) -> list[T]:
    """Run every round of the scenario, and return `keep(result)` for each."""
    files = UserFiles({})
    registry, policy = NodeRegistry(scenario, workload), plugins.make_policy(scenario, files)
    rounds = RoundLoop(registry, read_traces(scenario, files), policy, SimulatedBackend(registry))
    kept: list[T] = []

    async def run_rounds() -> None:
        never = Interrupt()
        for number in range(1, scenario.rounds + 1):
            kept.append(keep(await rounds.run_round(number, never)))

    asyncio.run(run_rounds())
    return kept
