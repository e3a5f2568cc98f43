"""Serving the API with uvicorn, and stopping without waiting on clients."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import msgspec
import uvicorn
from litestar.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from harness.errors import StartupError

BACKLOG = 4096
GRACE_SECONDS = 0.5
MAX_HEAD_BYTES = 64 * 1024
TOO_LARGE = f"a request's headers are at most {MAX_HEAD_BYTES} bytes"


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every interface."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        raise StartupError(f"cannot listen on {host}:{port} (HARNESS_ADDR): {error.strerror}") from error


class Connection(HttpToolsProtocol):
    """Uvicorn limits neither the size nor the time of a request's head, and refuses one outside our envelope."""

    _in_head = False
    _held_bytes = 0
    """Since the parser last gave anything up. Besides a head, they may be trailers."""
    _deadline: asyncio.TimerHandle | None = None

    def __init__(self, head_seconds: float, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._head_seconds = head_seconds

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lift_deadline()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head, self._held_bytes = False, 0
        self._lift_deadline()
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > MAX_HEAD_BYTES:
            self.send_400_response(TOO_LARGE)
            raise ValueError(TOO_LARGE)  # It stops the parser.
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > MAX_HEAD_BYTES:
            self.send_400_response(TOO_LARGE)
        # Any byte stops uvicorn's own timer, even one that begins no request.
        if not self._deadline and (self.cycle is None or self.cycle.response_complete):
            self._deadline = self.loop.call_later(self._head_seconds, self._give_up)

    def _give_up(self) -> None:
        if self._in_head:
            self.send_400_response(f"a request's headers must arrive within {self._head_seconds:g} seconds")
        self.transport.close()

    def _lift_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def send_400_response(self, msg: str) -> None:
        body = msgspec.json.encode({"error": {"code": "invalid_request", "message": msg}})
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
        if not self.transport.is_closing():
            self.transport.write(b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body))
            self.transport.close()


class Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program, which has runs to drain too."""
        yield

    def drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        for handler in self.server_state.tasks:
            handler.cancel()


@asynccontextmanager
async def serving(api: ASGIApp, listener: socket.socket, head_seconds: float) -> AsyncIterator[None]:
    config = uvicorn.Config(
        api,
        http=partial(Connection, head_seconds),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        backlog=BACKLOG,
        timeout_keep_alive=75,
        log_config=None,
        log_level="warning",
        # An access log would hold each `?token=`.
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    server = Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        # A client that has stopped reading, or sending, or a handler that waits for a model, would keep us.
        await asyncio.wait([task], timeout=GRACE_SECONDS)
        server.drop_connections()
        await task
