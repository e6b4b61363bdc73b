"""Splitting a checkpoint's files into messages, for sending to or from the controller."""

from collections.abc import Iterable, Iterator

from splitcore.wire.framing import CHUNK_BYTES
from splitcore.wire.v1.controller_pb2 import Piece


def pieces(files: Iterable[tuple[str, bytes]]) -> Iterator[Piece]:
    """Chunks of each (name, content), then an empty Piece that marks the end."""
    for name, content in files:
        for start in range(0, len(content), CHUNK_BYTES):
            yield Piece(name=name, data=content[start : start + CHUNK_BYTES])
    yield Piece()
