"""Which member of the testbed has which node's seat, from the start of a run to its end.

A member that comes back takes the seat that it had: by its address, or else by its host's name,
which a restarted container or pod keeps.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import safetensors.torch

from controller.backends.live import messages
from controller.backends.live.workers import Inbox, Worker
from controller.membership.members import Membership
from controller.membership.node_registry import NodeRegistry
from splitcore.arrays import ByRole
from splitcore.errors import SplitbedError
from splitcore.ids import ROLES, NodeId
from splitcore.learning.split_model import Weights
from splitcore.runtime.interrupt import all_or_none
from splitcore.runtime.pauses import awake_time
from splitcore.runtime.process import compute
from splitcore.schedule.schemes import SCHEMES
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.worker_pb2 import Job
from splitcore.world.links import BandwidthTrace

_FIRST_LOOK_S = 0.5
"""A round waits this long for a new member to answer. After that it is asked in the background."""
_RETRY_S = 60
_CALL_S = 60
"""For a node that a fault brings, or brings back."""

_Key = tuple[str, str]

log = logging.getLogger(__name__)


def _key(member: Member) -> _Key:
    return member.address, member.instance


def _marks(member: Member) -> tuple[str, ...]:
    """The more of these two members share, the surer it is that they are one."""
    return member.role, member.host, member.address


class WorkerTable:
    def __init__(self, membership: Membership, job: Job, traces: Iterable[BandwidthTrace]) -> None:
        self.seats: ByRole[list[Worker]] = ByRole([], [])
        self.inbox = Inbox()
        self.states: dict[str, bytes] = {}
        """By node: its weights and all that goes with them, as last checkpointed."""
        self._membership, self._job, self._traces = membership, job, list(traces)
        self._probes: dict[_Key, asyncio.Task[bool]] = {}
        self._shunned: dict[_Key, float] = {}

    def __iter__(self) -> Iterator[Worker]:
        return iter(self.seats.edges + self.seats.devices)

    def __getitem__(self, node: NodeId) -> Worker:
        return self.seats[node.role][node.number]

    def make_room(self, registry: NodeRegistry, last: Mapping[str, Member] | None = None) -> None:
        """An empty seat for each node that has none, with the member that `last` had it."""
        for role, (seats, count) in enumerate(zip(self.seats, registry.counts, strict=True)):
            for node in (NodeId(role, number) for number in range(len(seats), count)):
                member = (last or {}).get(str(node), Member(role=ROLES[role]))
                seats.append(Worker(member, node, self.inbox))

    async def arrivals(self, held: Collection[NodeId]) -> tuple[dict[NodeId, Member], list[Member]]:
        """Those who have come back, by their seats, and the strangers."""
        return self.match(await self._waiting(), held, ())

    async def admit(
        self, registry: NodeRegistry, held: Collection[NodeId], called: Sequence[NodeId]
    ) -> set[NodeId]:
        """Seat whoever has come, once the `called` have. Returns the nodes that were seated."""
        until = awake_time() + _CALL_S
        unused = [worker.node for worker in self if not worker.member.address]
        while True:
            found, _ = self.match(await self._waiting(), held, [*called, *unused])
            if not (missing := [node for node in called if node not in found]):
                break
            if awake_time() > until:
                log.warning("%s did not come within %d s", missing[0], _CALL_S)
                break
            await asyncio.sleep(0.02)
        await self.seat(registry, found, all_needed=False)
        return {node for node in found if self[node].present}

    async def _waiting(self) -> list[Member]:
        """The members that have no seat, and that answer."""
        now = awake_time()
        for worker in self:
            if worker.lost or now - (worker.silent_since or now) > SILENCE_S:
                await worker.close()
        seated = {_key(w.member) for w in self if not w.lost}
        self._shunned = {key: until for key, until in self._shunned.items() if until > now}
        members = {_key(each): each for each in self._membership.latest()}
        keys = [key for key in members if key not in seated and key not in self._shunned]
        before, self._probes = self._probes, {}
        for key in keys:
            probe = before.get(key)
            if probe is None or (probe.done() and not probe.result()):
                probe = asyncio.create_task(self._membership.answers(members[key], within_s=2))
            self._probes[key] = probe
        if new := [probe for key, probe in self._probes.items() if key not in before]:
            await asyncio.wait(new, timeout=_FIRST_LOOK_S)
        return [
            members[key] for key, probe in self._probes.items() if probe.done() and probe.result()
        ]

    def match(
        self, members: Sequence[Member], held: Collection[NodeId], open_to_all: Sequence[NodeId]
    ) -> tuple[dict[NodeId, Member], list[Member]]:
        """Members by the empty seats that they take, and the strangers that are left."""
        left, found = dict(enumerate(members)), dict[NodeId, Member]()
        empty = [worker.node for worker in self if worker.lost] if members else []
        free = [node for node in dict.fromkeys([*open_to_all, *empty]) if node not in held]
        for nodes, likeness in (empty, 3), (free, 2), (open_to_all, 1):
            alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
            for place in reversed(left):
                alike[_marks(left[place])[:likeness]].append(place)
            for node in (each for each in nodes if each not in found and self[each].lost):
                if places := alike[_marks(self[node].member)[:likeness]]:
                    found[node] = left.pop(places.pop())
        kept_for = {(self[node].member.role, self[node].member.host) for node in held}
        new_workers = [each for each in left.values() if (each.role, each.host) not in kept_for]
        return {node: member for node, member in found.items() if node not in held}, new_workers

    async def seat(
        self, registry: NodeRegistry, members: Mapping[NodeId, Member], *, all_needed: bool
    ) -> None:
        """Configure them. Unless all are needed, one that fails is left out for a while."""
        # A worker holds a whole model while it warms up, so no more do than can make progress.
        turns = {each.machine: asyncio.Semaphore(each.cores + 1) for each in members.values()}
        self._job.scenario_json = registry.scenario.model_dump_json()
        groups = registry.scenario.device_groups()

        async def configure(node: NodeId, member: Member) -> None:
            await self[node].close()
            computer = registry.scenario.edges if node.role else groups[node.number]
            worker = Worker(member, node, self.inbox, self[node].incarnation + 1)
            self.seats[node.role][node.number] = worker
            self._probes.pop(_key(member), None)
            async with turns[member.machine]:
                message = messages.configuration(
                    self._job,
                    registry.workload,
                    worker,
                    computer,
                    registry.scenario.emulation.compute,
                    self._traces,
                )
                try:
                    await worker.configure(
                        self._membership.token, message, self.weights(registry, node)
                    )
                except SplitbedError as error:
                    if all_needed:
                        raise
                    log.warning("%s; it is left out for %d s", error, _RETRY_S)
                    self._shunned[_key(member)] = awake_time() + _RETRY_S
                    await worker.close()

        await all_or_none(configure(node, member) for node, member in members.items())

    async def save(self, registry: NodeRegistry, nodes: Iterable[NodeId]) -> list[NodeId]:
        """Take the state of these nodes. Returns those that gave it."""
        scenario, saved = registry.scenario, []
        devices_keep = (
            SCHEMES[scenario.scheme].private_parts or "updates" in registry.workload.codings
        )
        for node in nodes:
            if node.role or devices_keep:
                if (state := await self[node].fetch(None)) is None:
                    continue
                self.states[str(node)] = await compute(safetensors.torch.save, state)
            saved.append(node)
        return saved

    async def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        await asyncio.gather(*(worker.close() for worker in self))

    def weights(self, registry: NodeRegistry, node: NodeId) -> Weights:
        assert registry.workload.model_and_data is not None
        whole = node.role or SCHEMES[registry.scenario.scheme].private_parts
        saved = safetensors.torch.load(self.states[str(node)]) if str(node) in self.states else {}
        return (registry.workload.model_and_data.split_model.initial if whole else {}) | saved
