"""The dashboard's web server. Its three routes are read-only, and each requires the token."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from splitbed.dashboard.board import Board
from splitbed.report.live import Snapshot
from splitbed.report.page import render

_HOSTS = ["127.0.0.1", "localhost"]
"""Guards against DNS rebinding: another site's name is refused even if it resolves to 127.0.0.1."""
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serve(
    listening: socket.socket, source: Callable[[], Snapshot], closing: threading.Event, token: str
) -> None:
    """Serve until `closing` is set. A browser that is waiting then receives the final update."""
    board = Board(source, closing)
    config = uvicorn.Config(
        _app(board, token),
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


def _app(board: Board, token: str) -> Starlette:
    def page(_: Request) -> Response:
        return HTMLResponse(render("dashboard", title="dashboard", token=token))

    def script(_: Request) -> Response:
        text = (files("splitbed.dashboard") / "dashboard.js").read_bytes()
        return Response(text, media_type="text/javascript")

    def update(request: Request) -> Response:
        query = request.query_params
        in_view = dict(entry.partition(":")[::2] for entry in query.getlist("chart"))
        return JSONResponse(board.update(query.get("stamp"), in_view))

    return Starlette(
        routes=[Route("/", page), Route("/dashboard.js", script), Route("/update", update)],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS, www_redirect=False),
            Middleware(_require_token, token),
        ],
    )


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    """Require the token in each query string. A cookie would leak to this host's other ports."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        given = Request(scope).query_params.get("token", "")
        if secrets.compare_digest(given.encode(), token.encode()):
            return await app(scope, receive, send)
        refusal = PlainTextResponse("Open the address that splitbed printed, with its token.", 403)
        return await refusal(scope, receive, send)

    return checked
