"""`far_end.py ADDRESS` serves one frame of BYTES each way. `far_end.py ADDRESS METHOD` calls it."""

import asyncio
import sys
import time

from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream
from splitcore.wire.token import find_token
from splitcore.wire.v1.tensors_pb2 import Header

BYTES = 200_000
"""Sixteen seconds at 0.1 Mbit/s."""


async def give(stream):
    link = FrameStream(stream)
    await link.receive_header()
    await link.send(Header(), [memoryview(bytes(BYTES))])
    await link.receive_header()


async def take(stream):
    link = FrameStream(stream)
    await link.send(Header())
    await link.receive_header()
    await link.receive_into([memoryview(bytearray(BYTES))])
    await link.send(Header())


async def load(stream):
    await FrameStream(stream).send(Header())
    await give(stream)


async def be_loaded(stream):
    await FrameStream(stream).receive_header()
    await take(stream)


async def wait(stream):
    await FrameStream(stream).send(Header())
    await stream.read()
    print("calling", flush=True)
    await stream.read()


class Weights:
    load, fetch = staticmethod(be_loaded), staticmethod(give)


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
    try:
        await {"Load": load, "Fetch": take, "Wait": wait}[method](stream)
        print("arrived", time.monotonic() - began)
    except rpc.ConnectionLost:
        print("broken", time.monotonic() - began)
    await peer.close()


asyncio.run(main(*sys.argv[1:]))
