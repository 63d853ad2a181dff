"""Run a server until it is told to stop, and stop it in order."""

import logging
import signal
import socket
from collections.abc import Callable
from queue import SimpleQueue
from types import FrameType
from typing import Final

import uvicorn

from dagy.errors import DagyError
from dagy.server.access.gate import is_loopback
from dagy.server.access.tokens import root_token
from dagy.server.app import create_app
from dagy.server.parts import ServerParts
from dagy.server.settings import Settings

_REQUEST_GRACE_SECONDS: Final = 5
_SHORTEST_SAFE_TOKEN: Final = 16
_KEEP_ALIVE_SECONDS: Final = 75  # longer than the usual proxies keep an idle connection
_log = logging.getLogger("dagy.server")


class _HttpServer(uvicorn.Server):
    def __init__(self, parts: ServerParts) -> None:
        config = uvicorn.Config(
            create_app(parts),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_REQUEST_GRACE_SECONDS,
        )
        super().__init__(config)
        self._listeners = parts.listeners

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._listeners.closing = True
        super().handle_exit(sig, frame)


def serve(settings: Settings, announce: Callable[[str, ServerParts], None]) -> None:
    """`announce` gets the server's address, once connections to it are taken."""
    if settings.editor_origin and not is_loopback(settings.host):
        raise DagyError("--editor-origin lets a page run code without a token, so it needs --host 127.0.0.1.")
    _show_log()
    with _listen(settings) as listener:
        parts = ServerParts(settings)
        if not is_loopback(settings.host) and len(root_token(parts.store)) < _SHORTEST_SAFE_TOKEN:
            _log.warning("DAGY_TOKEN is short enough to guess. `openssl rand -hex 32` makes a better one.")
        server = _HttpServer(parts)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
            signal.signal(number, server.handle_exit)
        parts.start()
        try:
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
            announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", parts)
            server.run([listener])
        finally:
            _stop(parts)


def work(settings: Settings, announce: Callable[[], None]) -> None:
    """The server without HTTP."""
    _show_log()
    parts, stopping = ServerParts(settings), SimpleQueue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stopping.put(number))
    parts.start()
    try:
        announce()
        stopping.get()
    finally:
        _stop(parts)


def _show_log() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    _log.setLevel(logging.INFO)


def _stop(parts: ServerParts) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # A second one ends the wait for running nodes.
        signal.signal(number, signal.SIG_DFL)
    _log.info("Stopping. Running nodes have %g s to finish.", parts.settings.shutdown_seconds)
    parts.stop()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise DagyError(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
