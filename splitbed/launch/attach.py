"""Connecting to a standing testbed (`--attach`), and finding its token."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

lazy import docker

from splitbed.launch.docker_faults import controller_at
from splitcore.errors import SplitbedError
from splitcore.wire import tls, token
from splitcore.wire.rpc import ConnectionLost, Peer, split_address

WAIT_S = 10


@asynccontextmanager
async def attached(address: str) -> AsyncIterator[Peer]:
    controller = Peer(address)
    try:
        try:
            await controller.greet(WAIT_S)
        except ConnectionLost as error:
            advice = str(error) or "start one with `docker compose up`"
            raise SplitbedError(f"no testbed answers at {address}; {advice}") from None
        controller.token = await asyncio.to_thread(token_for, address)
        yield controller
    finally:
        await controller.close()


def token_for(address: str) -> str:
    """The token from the environment, else from the container at that port, else the user's own."""
    host, port = split_address(address)
    if os.environ.get(token.VARIABLE) or os.environ.get(token.FILE_VARIABLE):
        return token.find_token()
    if not tls.is_loopback(host):
        raise SplitbedError(f"set {token.VARIABLE} to the token of the testbed at {address}")
    return _container_token(port) or token.find_token()


def _container_token(port: int) -> str | None:
    if (container := controller_at(port)) is None:
        return None
    try:
        failed, output = container.exec_run(
            ["sh", "-c", f'cat "${token.FILE_VARIABLE}"'], user="splitbed"
        )
    except docker.errors.DockerException, OSError:
        return None
    return output.decode().strip() if isinstance(output, bytes) and not failed else None
