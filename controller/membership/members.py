"""The workers that have joined the controller, and the wait for enough of them to start a run."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from splitcore.arrays import ByRole
from splitcore.errors import SplitbedError
from splitcore.ids import Role
from splitcore.runtime.pauses import awake_time
from splitcore.wire import tls
from splitcore.wire.rpc import SILENCE_S, WORKER, Peer, split_address
from splitcore.wire.v1.controller_pb2 import Member

SETTLE_S = 3
"""An attached testbed is complete once no worker has joined or left for this long."""
SHORT_SETTLE_S = 8
"""Replaces `SETTLE_S` while the testbed has fewer workers than the scenario states."""
PATIENCE_S = 60


log = logging.getLogger(__name__)


class Membership:
    """The workers whose `Join` call is open. It lasts from one run to the next."""

    def __init__(self, token: str) -> None:
        self.token = token
        self._members: dict[object, Member] = {}
        self._changed_at = awake_time()

    @contextmanager
    def register(self, member: Member) -> Iterator[None]:
        """List the member while the block runs.

        An invalid member is refused now, because it would spoil every run.
        """
        if member.role not in (role.label for role in Role):
            raise SplitbedError(f"a member is a device or an edge, not {member.role!r:.40}")
        if member.native and member.role == "edge":
            raise SplitbedError("--native is for devices; an edge's speed has to be shared out")
        tls.check(split_address(member.address)[0])
        key = object()
        self._members[key], self._changed_at = member, awake_time()
        try:
            yield
        finally:
            del self._members[key]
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
        """The newest member for each process and each address.

        A worker that was cut off joins again, maybe from another address, while its old call is
        open.
        """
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
        """Whether the worker passes a health check. A worker stuck in an old run's step fails."""
        peer = Peer(member.address)
        try:
            return await peer.answers(within_s, WORKER.full_name)
        finally:
            await peer.close()


def _by_role(members: list[Member]) -> ByRole[list[Member]]:
    return ByRole(*([m for m in members if m.role == role.label] for role in Role))
