"""Which worker fills each node's slot, from the start of a run to its end.

A returning worker gets the slot that it had. It is recognised by its address, or else by its host
name, which a restarted container or pod keeps.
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
from splitcore.ids import NodeId, Role
from splitcore.learning.split_model import Weights
from splitcore.runtime.interrupt import gather_or_cancel
from splitcore.runtime.pauses import awake_time
from splitcore.runtime.process import compute
from splitcore.schedule.schemes import SCHEMES
from splitcore.wire.rpc import SILENCE_S
from splitcore.wire.v1.controller_pb2 import Member
from splitcore.wire.v1.worker_pb2 import Job
from splitcore.world.links import BandwidthTrace

_FIRST_PROBE_S = 0.5
"""A round waits this long for a new member's health check, which then goes on in the background."""
_RETRY_S = 60
"""How long a member is left out after it could not be configured."""
_ARRIVAL_S = 60
"""How long to wait for a worker that a scenario's fault starts or restarts."""

_Key = tuple[str, str]

log = logging.getLogger(__name__)


def _key(member: Member) -> _Key:
    return member.address, member.instance


def _identity(member: Member) -> tuple[str, ...]:
    """Fields from least to most specific. A longer common prefix is a surer match."""
    return member.role, member.host, member.address


class WorkerTable:
    """A slot for each node of the run, holding the `Worker` that now acts as that node."""

    def __init__(self, membership: Membership, job: Job, traces: Iterable[BandwidthTrace]) -> None:
        self.slots: ByRole[list[Worker]] = ByRole([], [])
        self.inbox = Inbox()
        self.states: dict[str, bytes] = {}
        """By node id: its weights and training state as a safetensors file, as last saved."""
        self._membership, self._job, self._traces = membership, job, list(traces)
        self._probes: dict[_Key, asyncio.Task[bool]] = {}
        self._retry_at: dict[_Key, float] = {}

    def __iter__(self) -> Iterator[Worker]:
        return iter(self.slots.edges + self.slots.devices)

    def __getitem__(self, node: NodeId) -> Worker:
        return self.slots[node.role][node.number]

    def native_devices(self) -> list[int]:
        return [worker.index for worker in self.slots.devices if worker.member.native]

    def add_slots(self, registry: NodeRegistry, last: Mapping[str, Member] | None = None) -> None:
        """Add an empty slot for each node without one. `last` gives their previous members."""
        for role, slots, count in zip(Role, self.slots, registry.counts, strict=True):
            for node in (NodeId(role, number) for number in range(len(slots), count)):
                member = (last or {}).get(str(node), Member(role=role.label))
                slots.append(Worker(member, node, self.inbox))

    async def arrivals(
        self, absent: Collection[NodeId]
    ) -> tuple[dict[NodeId, Member], list[Member]]:
        """The returning members by node, and the members that match no node."""
        return self.match(await self._waiting(), absent, ())

    async def admit(
        self, registry: NodeRegistry, absent: Collection[NodeId], called: Sequence[NodeId]
    ) -> set[NodeId]:
        """Wait for the `called` nodes, then fill slots with all arrivals. Relimits those filled."""
        until = awake_time() + _ARRIVAL_S
        unused = [worker.node for worker in self if not worker.member.address]
        while True:
            found, _ = self.match(await self._waiting(), absent, [*called, *unused])
            if not (missing := [node for node in called if node not in found]):
                break
            if awake_time() > until:
                log.warning("%s did not come within %d s", missing[0], _ARRIVAL_S)
                break
            await asyncio.sleep(0.02)
        await self.fill_slots(registry, found, all_needed=False)
        return {node for node in found if self[node].present}

    async def _waiting(self) -> list[Member]:
        """The members that have no slot and pass a health check. Also closes lost workers."""
        now = awake_time()
        for worker in self:
            if worker.lost or now - (worker.silent_since or now) > SILENCE_S:
                await worker.close()
        assigned = {_key(w.member) for w in self if not w.lost}
        self._retry_at = {key: until for key, until in self._retry_at.items() if until > now}
        members = {_key(each): each for each in self._membership.latest()}
        keys = [key for key in members if key not in assigned and key not in self._retry_at]
        before, self._probes = self._probes, {}
        for key in keys:
            probe = before.get(key)
            if probe is None or (probe.done() and not probe.result()):
                probe = asyncio.create_task(self._membership.answers(members[key], within_s=2))
            self._probes[key] = probe
        if new := [probe for key, probe in self._probes.items() if key not in before]:
            await asyncio.wait(new, timeout=_FIRST_PROBE_S)
        return [
            members[key] for key, probe in self._probes.items() if probe.done() and probe.result()
        ]

    def match(
        self, members: Sequence[Member], absent: Collection[NodeId], open_to_all: Sequence[NodeId]
    ) -> tuple[dict[NodeId, Member], list[Member]]:
        """Assign members to empty slots. Relimits them by node, and the new members left over.

        Matching is by role, host and address, then by role and host. The slots `open_to_all` then
        take any member of their role.
        """
        left, found = dict(enumerate(members)), dict[NodeId, Member]()
        empty = [worker.node for worker in self if worker.lost] if members else []
        free = [node for node in dict.fromkeys([*open_to_all, *empty]) if node not in absent]
        for nodes, matching_fields in (empty, 3), (free, 2), (open_to_all, 1):
            alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
            for place in reversed(left):
                alike[_identity(left[place])[:matching_fields]].append(place)
            for node in (each for each in nodes if each not in found and self[each].lost):
                if places := alike[_identity(self[node].member)[:matching_fields]]:
                    found[node] = left.pop(places.pop())
        kept_for = {(self[node].member.role, self[node].member.host) for node in absent}
        new_workers = [each for each in left.values() if (each.role, each.host) not in kept_for]
        return {node: member for node, member in found.items() if node not in absent}, new_workers

    async def fill_slots(
        self, registry: NodeRegistry, members: Mapping[NodeId, Member], *, all_needed: bool
    ) -> None:
        """Configure the members as these nodes. Unless `all_needed`, a failure is retried later."""
        # A worker holds a whole model while it warms up, so only cores + 1 do that at once.
        limits = {each.machine: asyncio.Semaphore(each.cores + 1) for each in members.values()}
        self._job.scenario_json = registry.scenario.model_dump_json()
        groups = registry.scenario.device_groups()

        async def configure(node: NodeId, member: Member) -> None:
            await self[node].close()
            node_config = registry.scenario.edges if node.role is Role.EDGE else groups[node.number]
            worker = Worker(member, node, self.inbox, self[node].incarnation + 1)
            self.slots[node.role][node.number] = worker
            self._probes.pop(_key(member), None)
            async with limits[member.machine]:
                message = messages.configuration(
                    self._job,
                    registry.workload,
                    worker,
                    node_config,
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
                    self._retry_at[_key(member)] = awake_time() + _RETRY_S
                    await worker.close()

        await gather_or_cancel(configure(node, member) for node, member in members.items())

    async def save(self, registry: NodeRegistry, nodes: Iterable[NodeId]) -> list[NodeId]:
        """Fetch these nodes' states into `states`. Relimits the nodes that are now saved."""
        scenario, saved = registry.scenario, []
        devices_keep = (
            SCHEMES[scenario.scheme].private_parts or "updates" in registry.workload.codec_costs
        )
        for node in nodes:
            if node.role is Role.EDGE or devices_keep:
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
        """The node's saved state, laid over the initial model if the node keeps a model."""
        assert registry.workload.model_and_data is not None
        whole = node.role is Role.EDGE or SCHEMES[registry.scenario.scheme].private_parts
        saved = safetensors.torch.load(self.states[str(node)]) if str(node) in self.states else {}
        return (registry.workload.model_and_data.split_model.initial if whole else {}) | saved
