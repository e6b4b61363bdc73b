"""Frames over a long-lived stream: a small protobuf header, then raw bytes.

Each message is a valid `Chunk`, but its fields are framed by hand, so that tensor bytes are copied
once on the way out and once on the way in.

On a shaped link the header is sent first, alone. The receiver starts its stopwatch on it, and so
times the transfer without comparing clocks with the sender. A busy receiver starts late, so the
last chunk carries the sender's elapsed time, which is a lower bound on the transfer's duration.
"""

import time
from collections import deque
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from splitcore.wire.rpc import ProtocolError, Stream
from splitcore.wire.shaping import Pacer
from splitcore.wire.v1.tensors_pb2 import Chunk, Header

CHUNK_BYTES = 2 * 2**20
"""The usual size. A chunk may be up to twice this, so that a remainder needs no extra message."""
MAX_HEADER_BYTES = 16 * 2**20
TRUSTED_BYTES = 64 * 2**20
"""Memory for a frame up to this size is allocated as soon as its header arrives."""
_LAST_BYTES = 64
"""A shaped frame's last chunk is small, so that its real cost adds little to the shaped time."""

_HEADER, _DATA, _SENT_AFTER = 0x0A, 0x12, 0x18
"""The tags of Chunk's fields."""
_TAIL_BYTES = 11
"""The largest encoded size of the `sent_after_ns` field."""
_TOO_LONG = "it has more bytes than its header states"


class MalformedFrame(ProtocolError):
    """A received frame breaks the format or exceeds a limit."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"malformed frame: {problem}")


class FrameStream:
    """Sends and receives frames on a gRPC stream. After `receive_header`, call `receive_into`."""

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
            # A kernel queue must never run empty, so it is fed half a chunk ahead. Without one, a
            # chunk is sent a quarter into its interval, where it delays no other frame's header.
            due_bytes = max(sent - CHUNK_BYTES // 2, 0) if shaper.queues else sent + size // 4
            await shaper.wait_until_due(due_bytes, since=started)
            await self.stream.write(encode(None, _take(waiting, size)))
        if total:
            await shaper.wait_until_due(total, since=started)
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
        """Wait until `size` bytes may be allocated: over TRUSTED_BYTES, 1/8 must have arrived."""
        arrived = sum(len(data) for data in self._unread)
        while size > TRUSTED_BYTES and arrived < size // 8:
            await self._read_chunk()
            arrived += len(self._unread[-1])

    async def receive_into(self, buffers: Sequence[memoryview]) -> float:
        """Fill the buffers with the current frame's bytes. Returns its duration in wall seconds."""
        for buffer in buffers:
            while buffer:
                if not self._unread:
                    await self._read_chunk()
                (data,) = _take(self._unread, min(len(buffer), len(self._unread[0])))
                buffer[: len(data)] = data
                buffer = buffer[len(data) :]
        if self._unread:
            raise MalformedFrame(_TOO_LONG)
        return max(time.monotonic() - self._opened_at, self._sent_after_s)

    async def _read_chunk(self) -> None:
        header, data, self._sent_after_s = decode(await self.stream.read())
        if header is not None or not data:
            raise MalformedFrame("it has fewer bytes than its header states")
        self._unread.append(data)


def _take(waiting: deque[memoryview], size: int) -> list[memoryview]:
    """Remove the first `size` bytes from the queue of buffers, and return them without copying."""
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
    """A Chunk's header, its data, and its `sent_after_ns` converted to seconds."""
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
    """A field's tag, followed by `length` as a protobuf varint."""
    prefix = bytearray([tag])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def _field(tag: int, view: memoryview) -> tuple[memoryview | None, memoryview]:
    """The contents of the view's first field if it has this tag, or None, and the rest of the
    view."""
    if not view or view[0] != tag:
        return None, view
    length = 0
    for position, byte in enumerate(view[1:6]):
        length |= (byte & 0x7F) << 7 * position
        if byte < 0x80 and (end := position + 2 + length) <= len(view):
            return view[position + 2 : end], view[end:]
        if byte < 0x80:
            break
    raise MalformedFrame("it is cut short")
