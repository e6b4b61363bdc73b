"""The events of a testbed's latest run, kept for dashboards to ask for.

Keeping an event is only an append, so a dashboard that nobody has open costs a run nothing.
"""

import itertools
import secrets
from collections import deque

from splitcore.wire.v1.controller_pb2 import Ended, Event, Recent, Seen, Started

KEPT_BYTES = 64 * 2**20
"""Beyond this the oldest rounds are forgotten."""
_REPLY_BYTES = 2 * 2**20
"""The size limit of one reply. A larger one would block the event loop, and delay the run."""


class EventLog:
    """The latest run's start, its recent rounds and its end."""

    def __init__(self, kept_bytes: int = KEPT_BYTES) -> None:
        self._kept_bytes, self._notice, self._run = kept_bytes, "", ""
        self._started: Started | None = None
        self._ended: Ended | None = None
        self._rounds: deque[bytes] = deque()
        self._forgotten = self._bytes = 0

    def add(self, event: Event) -> None:
        """Keep the event. A refused run sends no `started`, so the previous run stays."""
        self._notice = event.notice
        match event.WhichOneof("event"):
            case "started":
                self._run, self._started, self._ended = secrets.token_hex(8), event.started, None
                self._rounds, self._forgotten, self._bytes = deque(), 0, 0
            case "round_json":
                self._rounds.append(line := event.round_json)
                self._bytes += len(line)
                while self._bytes > self._kept_bytes and len(self._rounds) > 1:
                    self._bytes -= len(self._rounds.popleft())
                    self._forgotten += 1
            case "ended":
                self._ended = self._ended or event.ended

    def since(self, seen: Seen) -> Recent:
        """The events after `seen`, up to about `_REPLY_BYTES`."""
        same = seen.run == self._run
        first = max(seen.rounds if same else 0, self._forgotten)
        recent = Recent(started=None if same else self._started, notice=self._notice)
        size = 0
        for line in itertools.islice(self._rounds, first - self._forgotten, None):
            if recent.more:
                break
            recent.rounds_json.append(line)
            recent.more = (size := size + len(line)) > _REPLY_BYTES
        recent.seen.run, recent.seen.rounds = self._run, first + len(recent.rounds_json)
        if self._ended and not recent.more:
            recent.ended.CopyFrom(self._ended)
        return recent
