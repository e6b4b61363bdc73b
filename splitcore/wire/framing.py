"""Frames over a long-lived stream: a small protobuf header, then raw bytes.

Each message is a valid `Chunk`, but its fields are framed by hand, so that tensor bytes are
copied once on the way out and once on the way in.

On a shaped link the header goes ahead alone. The receiver starts its own stopwatch on it, and so
times the transfer without comparing clocks with the sender. A busy receiver starts late, so the
last chunk says how long the sender has been at it, and the transfer took at least that.
"""

import time
from collections import deque
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from splitcore.wire.rpc import ProtocolError, Stream
from splitcore.wire.shaping import Pacer
from splitcore.wire.v1.tensors_pb2 import Chunk, Header

CHUNK_BYTES = 2 * 2**20
"""A chunk may be up to twice this, so that what is left over needs no message of its own."""
MAX_HEADER_BYTES = 16 * 2**20
TRUSTED_BYTES = 64 * 2**20
"""Memory for a frame up to this size is set aside on its header's word alone."""
_LAST_BYTES = 64
"""A shaped frame's last chunk is small, so that its real cost adds little to the shaped time."""

_HEADER, _DATA, _SENT_AFTER = 0x0A, 0x12, 0x18
"""The tags of Chunk's fields."""
_TAIL_BYTES = 11
"""The most that the last field can take."""
_TOO_LONG = "it has more bytes than its header states"


class MalformedFrame(ProtocolError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"malformed frame: {problem}")


class FrameStream:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._unread: deque[memoryview] = deque()
        self._opened_at = self._sent_after_s = 0.0

    async def send(
        self, header: Header, buffers: Sequence[memoryview] = (), shaper: Pacer | None = None
    ) -> None:
        waiting, total = deque(buffers), sum(len(buffer) for buffer in buffers)
        if shaper is not None:
            await self._send_shaped(header, waiting, total, shaper)
            return
        sizes = [CHUNK_BYTES] * max(total // CHUNK_BYTES - 1, 0)
        for index, size in enumerate([*sizes, total - sum(sizes)]):
            await self.stream.write(encode(None if index else header, _take(waiting, size)))

    async def _send_shaped(
        self, header: Header, waiting: deque[memoryview], total: int, shaper: Pacer
    ) -> None:
        header.shaper, started = shaper.name, time.monotonic()
        await self.stream.write(encode(header, []))
        bulk = max(total - _LAST_BYTES, 0)
        for sent in range(0, bulk, CHUNK_BYTES):
            size = min(bulk - sent, CHUNK_BYTES)
            # A queue must never run dry. Otherwise the bulk keeps clear of other frames' headers.
            turn = max(sent - CHUNK_BYTES // 2, 0) if shaper.queues else sent + size // 4
            await shaper.carry(turn, since=started)
            await self.stream.write(encode(None, _take(waiting, size)))
        if total:
            await shaper.carry(total, since=started)
            after_ns = round(1e9 * (time.monotonic() - started))
            await self.stream.write(encode(None, _take(waiting, total - bulk), after_ns))

    async def receive_header(self) -> Header:
        message = await self.stream.read()
        self._opened_at = time.monotonic()
        header, data, self._sent_after_s = decode(message)
        if header is None or self._unread:
            raise MalformedFrame(_TOO_LONG)
        if data:
            self._unread.append(data)
        return header

    async def expect(self, size: int) -> None:
        """Return once the open frame has earned this much memory, by sending an eighth of it."""
        arrived = sum(len(data) for data in self._unread)
        while size > TRUSTED_BYTES and arrived < size // 8:
            await self._read_on()
            arrived += len(self._unread[-1])

    async def receive_into(self, buffers: Sequence[memoryview]) -> float:
        """Fill the buffers with the open frame. Returns the wall seconds that it took."""
        for buffer in buffers:
            while buffer:
                if not self._unread:
                    await self._read_on()
                (data,) = _take(self._unread, min(len(buffer), len(self._unread[0])))
                buffer[: len(data)] = data
                buffer = buffer[len(data) :]
        if self._unread:
            raise MalformedFrame(_TOO_LONG)
        return max(time.monotonic() - self._opened_at, self._sent_after_s)

    async def _read_on(self) -> None:
        header, data, self._sent_after_s = decode(await self.stream.read())
        if header is not None or not data:
            raise MalformedFrame("it has fewer bytes than its header states")
        self._unread.append(data)


def _take(waiting: deque[memoryview], size: int) -> list[memoryview]:
    taken = []
    while size:
        buffer = waiting.popleft()
        if len(buffer) > size:
            waiting.appendleft(buffer[size:])
        taken.append(buffer[:size])
        size -= len(taken[-1])
    return taken


def encode(header: Header | None, data: Sequence[memoryview], sent_after_ns: int = 0) -> bytes:
    fields: list[bytes | memoryview] = []
    if header is not None:
        serialized = header.SerializeToString()
        fields += _prefix(_HEADER, len(serialized)), serialized
    if data:
        fields += _prefix(_DATA, sum(len(piece) for piece in data)), *data
    if sent_after_ns:
        fields.append(_prefix(_SENT_AFTER, sent_after_ns))
    return b"".join(fields)


def decode(message: bytes) -> tuple[Header | None, memoryview, float]:
    """The chunk's three fields, with the last in seconds."""
    serialized, rest = _field(_HEADER, memoryview(message))
    data, rest = _field(_DATA, rest)
    if len(serialized or b"") > MAX_HEADER_BYTES:
        raise MalformedFrame(f"its header is over {MAX_HEADER_BYTES // 2**20} MiB")
    if len(data or b"") > 2 * CHUNK_BYTES:
        raise MalformedFrame(f"it has a chunk of over {2 * CHUNK_BYTES // 2**20} MiB")
    try:
        sent_after_ns = Chunk.FromString(bytes(rest[:_TAIL_BYTES])).sent_after_ns if rest else 0
        header = None if serialized is None else Header.FromString(bytes(serialized))
    except DecodeError:
        raise MalformedFrame("it does not parse") from None
    if rest and rest != _prefix(_SENT_AFTER, sent_after_ns):
        raise MalformedFrame("it is not a Chunk")
    return header, data or memoryview(b""), sent_after_ns / 1e9


def _prefix(tag: int, length: int) -> bytes:
    prefix = bytearray([tag])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def _field(tag: int, view: memoryview) -> tuple[memoryview | None, memoryview]:
    """The contents of the field that opens the view, if it has this tag, and what follows."""
    if not view or view[0] != tag:
        return None, view
    length = 0
    for place, byte in enumerate(view[1:6]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and (end := place + 2 + length) <= len(view):
            return view[place + 2 : end], view[end:]
        if byte < 0x80:
            break
    raise MalformedFrame("it is cut short")
