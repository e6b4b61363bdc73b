"""A relay that records gRPC messages as they cross a TCP connection."""

import socket
import threading
from collections import defaultdict
from contextlib import suppress

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class Wiretap:
    """Listens on a port of its own, and passes every connection on to a loopback port."""

    def __init__(self, target_port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.inbound, self.outbound = [], []
        threading.Thread(target=self._accept, args=(target_port,), daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, target_port):
        while True:
            try:
                caller, _ = self._listener.accept()
            except OSError:
                return
            try:
                target = socket.create_connection(("127.0.0.1", target_port))
            except OSError:
                caller.close()
                continue
            for ends in (caller, target, self.inbound), (target, caller, self.outbound):
                threading.Thread(target=_pump, args=ends, daemon=True).start()


def _pump(source, sink, recordings):
    recordings.append(recording := bytearray())
    with suppress(OSError), source:
        while data := source.recv(2**16):
            recording += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def messages(recordings):
    """The messages of every HTTP/2 stream, put together again from their DATA frames."""
    found = []
    for recording in recordings:
        rest, streams = memoryview(bytes(recording).removeprefix(_PREFACE)), defaultdict(bytearray)
        while len(rest) >= 9:
            end = 9 + int.from_bytes(rest[:3])
            if rest[3] == 0:
                streams[int.from_bytes(rest[5:9])] += rest[9:end]
            rest = rest[end:]
        for data in streams.values():
            while data:
                assert data[0] == 0, "a compressed message could hide anything"
                end = 5 + int.from_bytes(data[1:5])
                found.append(bytes(data[5:end]))
                del data[:end]
    return found
