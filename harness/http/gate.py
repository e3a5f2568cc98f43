"""What every request passes before its route: the browser check, the size check and the handler timeout."""

import asyncio
import re
from collections.abc import Collection

from litestar.types import ASGIApp, Receive, Scope, Send

from harness.connection import LOOPBACK
from harness.errors import HarnessError

MAX_BODY_BYTES, MAX_REPLAY_BYTES, MAX_GITHUB_BYTES = 1 << 20, 4 << 20, 25 << 20
# Streams, and the routes that wait for a model or may have much to erase.
UNTIMED_SUFFIXES = ("/events", "/stream", "/wait", "/v1/agents", "/v1/summarize", "/compact", "/cleanup", "/mcp")


class Gate:
    def __init__(self, app: ASGIApp, timeout_seconds: float, own_hosts: Collection[str] | None) -> None:
        """With `own_hosts`, refuse what a web page could send: with auth off, nothing else would."""
        self._app = app
        self._timeout_seconds = timeout_seconds
        self._own_hosts = None if own_hosts is None else {*LOOPBACK, *(host.lower() for host in own_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if self._own_hosts is not None:
            _refuse_foreigners(headers, {*self._own_hosts, (scope["server"] or ("",))[0]})
        most = getattr(scope["route_handler"], "request_max_body_size", None)
        most = most if isinstance(most, int) else MAX_BODY_BYTES
        if int(headers.get(b"content-length", 0)) > most:
            raise HarnessError("request_too_large", f"a body is at most {most} bytes")
        try:
            if scope["path"].endswith(UNTIMED_SUFFIXES):
                return await self._app(scope, receive, send)
            async with asyncio.timeout(self._timeout_seconds):
                await self._app(scope, receive, send)
        except asyncio.CancelledError:
            return None  # The server is stopping, and has dropped the connection.
        except TimeoutError:
            raise HarnessError("timeout", f"the request took over {self._timeout_seconds:g} seconds") from None


def _refuse_foreigners(headers: dict[bytes, bytes], own_hosts: Collection[str]) -> None:
    host, origin = headers.get(b"host", b"").decode("latin-1").lower(), headers.get(b"origin")
    name = re.sub(r":\d*$", "", host).strip("[]")
    if host and name not in own_hosts:
        raise HarnessError("forbidden", f"with auth off, the host {name} must be in HARNESS_ALLOWED_HOSTS")
    refuse_other_origins(None if origin is None else origin.decode("latin-1"), host)


def refuse_other_origins(origin: str | None, host: str) -> None:
    if origin is not None and origin.lower().partition("://")[2] != host.lower():
        raise HarnessError("forbidden", "requests from web pages of other origins are refused")
