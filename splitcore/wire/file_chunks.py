"""A checkpoint's files as messages, whichever way they go."""

from collections.abc import Iterable, Iterator

from splitcore.wire.framing import CHUNK_BYTES
from splitcore.wire.v1.controller_pb2 import Piece


def pieces(files: Iterable[tuple[str, bytes]]) -> Iterator[Piece]:
    for name, content in files:
        for start in range(0, len(content), CHUNK_BYTES):
            yield Piece(name=name, data=content[start : start + CHUNK_BYTES])
    yield Piece()
