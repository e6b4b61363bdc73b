"""The live backend's `NodePool`: injects faults into workers, and admits those that arrive."""

import asyncio
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Sequence,
)
from typing import Any

from controller.backends.live.worker_table import WorkerTable
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.ids import NodeId, Role
from splitcore.wire.v1.controller_pb2 import Fault
from splitcore.world.faults import FaultEvent

Inject = Callable[[Fault], Awaitable[None]]
"""Asks the client to apply a fault, since no service may touch another's process or container."""


class LiveNodes:
    """A `NodePool` over the workers in a `WorkerTable`."""

    def __init__(self, registry: NodeRegistry, worker_table: WorkerTable, inject: Inject) -> None:
        self._registry, self._worker_table, self._inject = registry, worker_table, inject

    def present(self) -> ByRole[list[int]]:
        return ByRole(*([w.index for w in role if w.present] for role in self._worker_table.slots))

    def native_devices(self) -> Collection[int]:
        return self._worker_table.native_devices()

    async def inject(self, faults: Sequence[FaultEvent]) -> None:
        for kind, node in faults:
            member = self._worker_table[node].member
            await self._inject(Fault(kind=kind, node=str(node), host=member.host, pid=member.pid))

    def dismiss(self, nodes: Collection[NodeId]) -> None:
        for node in nodes:
            self._worker_table[node].lost = True

    async def wait_for_arrival(self, absent: Collection[NodeId], within_s: float) -> bool:
        await asyncio.sleep(min(within_s, 0.1))
        return any(await self._worker_table.arrivals(absent))

    async def new_workers(self, absent: Collection[NodeId]) -> list[Role]:
        _, members = await self._worker_table.arrivals(absent)
        return [Role[member.role.upper()] for member in members]

    async def admit(self, absent: Collection[NodeId], called: Sequence[FaultEvent]) -> set[NodeId]:
        self._worker_table.add_slots(self._registry)
        await self.inject(called)
        return await self._worker_table.admit(self._registry, absent, [node for _, node in called])

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "id": worker.id,
                "role": worker.member.role,
                "host": worker.member.host,
                "pid": worker.member.pid,
                "address": worker.member.address,
                "status": "ok" if worker.present else "lost",
            }
            | ({"native": True} if worker.member.native else {})
            for worker in self._worker_table
        ]
