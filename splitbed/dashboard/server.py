"""The dashboard's three addresses. None of them changes anything."""

import asyncio
import socket
import threading
from collections.abc import Callable
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from splitbed.dashboard.board import Board
from splitbed.report.following import Showing
from splitbed.report.page import render

_HOSTS = ["127.0.0.1", "localhost"]
"""A site that points its own name at 127.0.0.1 still sends that name, and is refused."""
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(
    listening: socket.socket, source: Callable[[], Showing], closing: threading.Event
) -> None:
    """Until `closing` is set. A page that is waiting for news then gets the last."""
    board = Board(source, closing)
    config = uvicorn.Config(
        _app(board),
        headers=list(_HEADERS.items()),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
    )
    server = uvicorn.Server(config)

    def stop_when_closing() -> None:
        closing.wait()
        server.should_exit = True

    threading.Thread(target=stop_when_closing, daemon=True).start()
    asyncio.run(server.serve([listening]))


def _app(board: Board) -> Starlette:
    def page(_: Request) -> Response:
        return HTMLResponse(render("dashboard", title="dashboard"))

    def script(_: Request) -> Response:
        text = (files("splitbed.dashboard") / "dashboard.js").read_bytes()
        return Response(text, media_type="text/javascript")

    def update(request: Request) -> Response:
        asked = request.query_params
        in_view = dict(each.partition(":")[::2] for each in asked.getlist("chart"))
        return JSONResponse(board.update(asked.get("stamp"), in_view))

    return Starlette(
        routes=[Route("/", page), Route("/dashboard.js", script), Route("/update", update)],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS, www_redirect=False)],
    )
