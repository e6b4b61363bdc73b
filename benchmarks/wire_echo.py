"""A tensor sent to another process and back, over the stream that devices and edges use.

python wire_echo.py BYTES ROUNDS
"""

import asyncio
import secrets
import subprocess
import sys

import torch

from splitcore.runtime.process import run_service
from splitcore.wire import rpc
from splitcore.wire.framing import FrameStream
from splitcore.wire.tensors import receive_tensors, send_tensors


async def received(link):
    tensors, _ = await receive_tensors(link, await link.receive_header())
    return tensors


class Echo:
    async def device(self, stream):
        link = FrameStream(stream)
        while True:
            await send_tensors(link, await received(link))

    neighbour = device


async def serve():
    _server, port = await rpc.listen("127.0.0.1:0", input(), {rpc.EDGE_LINKS: Echo()})
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def call(size, rounds):
    token, pipes = secrets.token_hex(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], text=True, **pipes) as other:
        print(token, file=other.stdin, flush=True)
        peer = rpc.Peer(f"127.0.0.1:{int(other.stdout.readline())}", token)
        link = FrameStream(peer.open(rpc.EDGE_LINKS, "Device"))
        tensors = sent = {"": torch.rand(size // 4)}
        for number in range(1, rounds + 1):
            await send_tensors(link, tensors)
            tensors = await received(link)
            print(f"round {number}/{rounds}", flush=True)
        assert torch.equal(tensors[""], sent[""])
        await peer.close()


if __name__ == "__main__":
    run_service(call(*map(int, sys.argv[1:])) if sys.argv[1:] else serve())
