"""`python -m splitcore.wire.probe HOST:PORT` exits with 0 if that service says it is healthy."""

import asyncio
import sys

from splitcore.errors import SplitbedError
from splitcore.wire.rpc import ConnectionLost, Peer


async def probe(address: str) -> None:
    peer = Peer(address)
    try:
        await peer.greet(within_s=4)
    finally:
        await peer.close()


if __name__ == "__main__":
    try:
        asyncio.run(probe(sys.argv[1]))
    except (ConnectionLost, SplitbedError) as error:
        sys.exit(str(error) or f"nothing answers at {sys.argv[1]}")
