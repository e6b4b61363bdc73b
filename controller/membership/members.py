"""Who has joined, and which of them make up a run's fleet."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from splitcore.arrays import ByRole
from splitcore.errors import SplitbedError
from splitcore.runtime.pauses import awake_time
from splitcore.wire import tls
from splitcore.wire.rpc import SILENCE_S, WORKER, Peer, split_address
from splitcore.wire.v1.controller_pb2 import Member

SETTLE_S = 3
"""A standing fleet is complete once nobody has joined or left for this long..."""
SHORT_SETTLE_S = 8
"""...or this long, while it is smaller than the scenario asks."""
PATIENCE_S = 60

_ROLES = "device", "edge"

log = logging.getLogger(__name__)


class Membership:
    def __init__(self, token: str) -> None:
        self.token = token
        self._members: dict[object, Member] = {}
        self._changed_at = awake_time()

    @contextmanager
    def holding(self, member: Member) -> Iterator[None]:
        """A member that could not be called is refused now, or it would spoil every run."""
        if member.role not in _ROLES:
            raise SplitbedError(f"a member is a device or an edge, not {member.role!r:.40}")
        if member.native and member.role == "edge":
            raise SplitbedError("--native is for devices; an edge's speed has to be shared out")
        tls.check(split_address(member.address)[0])
        seat = object()
        self._members[seat], self._changed_at = member, awake_time()
        try:
            yield
        finally:
            del self._members[seat]
            self._changed_at = awake_time()

    async def wait_for_workers(self, wanted: ByRole[int], *, exact: bool) -> ByRole[list[Member]]:
        """The workers for a run, in the order in which they joined."""
        began = awake_time()
        while not self._complete(wanted, exact):
            waited_s = awake_time() - (max(began, self._changed_at) if exact else began)
            if waited_s > PATIENCE_S:
                break
            await asyncio.sleep(0.02)
        members = self.latest()
        awake = await asyncio.gather(*(self.answers(member, SILENCE_S) for member in members))
        for member in (each for each, ok in zip(members, awake, strict=True) if not ok):
            log.warning("left out the %s at %s: no answer there", member.role, member.address)
        found = _by_role([member for member, ok in zip(members, awake, strict=True) if ok])
        needed = wanted if exact else ByRole(*(min(count, 1) for count in wanted))
        if len(found.devices) < needed.devices or len(found.edges) < needed.edges:
            raise SplitbedError(
                f"{len(found.devices)} devices and {len(found.edges)} edges have joined and "
                f"answer, but the run needs {needed.devices} and {needed.edges}"
            )
        return found

    def latest(self) -> list[Member]:
        """One to a process and to an address: a worker that was cut off joins again, maybe from
        elsewhere, while its old call is open."""
        by_process = {each.instance or each.address: each for each in self._members.values()}
        return list({member.address: member for member in by_process.values()}.values())

    def _complete(self, wanted: ByRole[int], exact: bool) -> bool:
        found = _by_role(self.latest())
        enough = len(found.devices) >= wanted.devices and len(found.edges) >= wanted.edges
        if exact:
            return enough
        quiet_s = awake_time() - self._changed_at
        return (enough or all(found)) and quiet_s >= (SETTLE_S if enough else SHORT_SETTLE_S)

    async def answers(self, member: Member, within_s: float) -> bool:
        """A worker that is still stuck in a step of its last run does not."""
        peer = Peer(member.address)
        try:
            return await peer.answers(within_s, WORKER.full_name)
        finally:
            await peer.close()


def _by_role(members: list[Member]) -> ByRole[list[Member]]:
    return ByRole(*([m for m in members if m.role == role] for role in _ROLES))
