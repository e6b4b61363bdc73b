"""`far_end.py ADDRESS` serves one frame of BYTES each way. `far_end.py ADDRESS METHOD` calls it."""

import asyncio
import sys
import time

from splitcore.wire import rpc
from splitcore.wire.link import Link
from splitcore.wire.token import find_token
from splitcore.wire.v1.tensors_pb2 import Header

BYTES = 200_000
"""Sixteen seconds at 0.1 Mbit/s."""


async def give(stream):
    link = Link(stream)
    await link.send(Header(), [memoryview(bytes(BYTES))])
    await link.receive_header()


async def take(stream):
    link = Link(stream)
    await link.receive_header()
    await link.receive_into([memoryview(bytearray(BYTES))])
    await link.send(Header())


class Weights:
    load, fetch = staticmethod(take), staticmethod(give)


async def main(address, method=None):
    if method is None:
        _server, _ = await rpc.listen(address, find_token(), {rpc.WEIGHTS: Weights})
        await asyncio.Future()
    peer = rpc.Peer(address, find_token())
    await peer.greet(60)
    stream, began = (
        peer.open(rpc.WEIGHTS, "Fetch" if method == "Fetch" else "Load"),
        time.monotonic(),
    )
    print("calling", flush=True)
    try:
        await {"Load": give, "Fetch": take, "Wait": rpc.Stream.read}[method](stream)
        print("arrived", time.monotonic() - began)
    except rpc.Broken:
        print("broken", time.monotonic() - began)
    await peer.close()


asyncio.run(main(*sys.argv[1:]))
