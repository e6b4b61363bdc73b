"""The live dashboard: the report's contents, redrawn as rounds arrive while a browser is open.

Until a browser connects, the dashboard is only a listening socket and a sleeping thread. The web
server is not even imported.
"""

import secrets
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from splitbed.report.live import Snapshot
from splitcore.errors import SplitbedError
from splitcore.wire.rpc import split_address
lazy from splitbed.dashboard.server import serve

_FINAL_UPDATE_S = 3
"""The longest that a run's end waits for an open page to fetch the final state."""


@contextmanager
def dashboard(address: str, source: Callable[[], Snapshot]) -> Iterator[str]:
    """Serve `source`'s snapshots, and yield the URL with its token. Port 0 picks a free port."""
    try:
        listening = socket.create_server(split_address(address))
    except OSError:
        raise SplitbedError(
            f"the dashboard cannot listen on {address}: the port is busy or not ours to take, or "
            "the host is not this machine"
        ) from None
    wake_r, wake_w = socket.socketpair()
    closing, token = threading.Event(), secrets.token_hex(24)

    def serve_on_first_connection() -> None:
        with listening, wake_r:
            if wake_r not in select.select([listening, wake_r], [], [])[0]:
                serve(listening, source, closing, token)

    url = f"http://127.0.0.1:{listening.getsockname()[1]}/?token={token}"
    (thread := threading.Thread(target=serve_on_first_connection, daemon=True)).start()
    try:
        yield url
    finally:
        closing.set()
        wake_w.close()
        thread.join(_FINAL_UPDATE_S)
