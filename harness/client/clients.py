"""The two clients. Each only moves bytes and sleeps, in its own way."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import cached_property
from typing import Any, Self, TypeVar

import httpx2

from harness.client.exchange import SECONDS, ApiError, Ask, Attempts, Follow, refusal
from harness.client.operations import Operations
from harness.connection import find_server, is_local
from harness.shapes.runs import Event

T = TypeVar("T")

TROUBLE = (httpx2.TransportError, ApiError)


class Base(Operations):
    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 60) -> None:
        """`patience` is for how many seconds it keeps trying while the server is away."""
        self.url, self.token = find_server(url, token)
        self.patience = patience
        self.on_trouble: Callable[[Exception], None] = lambda error: None
        """Told each time that it begins to wait for the server."""

    def _options(self) -> dict[str, Any]:
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        options = {"base_url": self.url, "headers": headers, "timeout": SECONDS}
        options["limits"] = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        if self.url.startswith("http:") and is_local(self.url):
            # No proxy should see the key, and loading certificates would take longer than the request.
            options |= {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
        return options


class Client(Base):
    """Without a URL and a token, it goes by HARNESS_URL, and by HARNESS_TOKEN or this machine's admin.key."""

    @cached_property
    def _http(self) -> httpx2.Client:
        return httpx2.Client(**self._options())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(self, ask: Ask[T]) -> T:
        attempts = Attempts(ask, self.url, self.patience, self.on_trouble)
        while True:
            try:
                if ask.is_final(answer := ask.read(self._http.send(ask.request(self._http)))):
                    return answer
                attempts.succeeded()
            except TROUBLE as error:
                time.sleep(attempts.pause_after(error))

    def follow(self, stream: Follow) -> Generator[Event, None, None]:
        attempts = Attempts(stream.ask, self.url, self.patience, self.on_trouble)
        while True:
            try:
                with closing(self._http.send(stream.ask.request(self._http), stream=True)) as response:
                    if not response.is_success:
                        response.read()
                        raise refusal(response)
                    attempts.succeeded()
                    for frame in httpx2.EventSource(response, max_event_size=None):
                        yield stream.hear(frame)
                stream.require_end(response)
                return
            except TROUBLE as error:
                time.sleep(attempts.pause_after(error))


class AsyncClient(Base):
    """As `Client`, with each method awaited and each stream read with `async for`."""

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(**self._options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def send(self, ask: Ask[T]) -> T:
        attempts = Attempts(ask, self.url, self.patience, self.on_trouble)
        while True:
            try:
                if ask.is_final(answer := ask.read(await self._http.send(ask.request(self._http)))):
                    return answer
                attempts.succeeded()
            except TROUBLE as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def follow(self, stream: Follow) -> AsyncGenerator[Event, None]:
        attempts = Attempts(stream.ask, self.url, self.patience, self.on_trouble)
        while True:
            try:
                async with aclosing(await self._http.send(stream.ask.request(self._http), stream=True)) as response:
                    if not response.is_success:
                        await response.aread()
                        raise refusal(response)
                    attempts.succeeded()
                    async for frame in httpx2.EventSource(response, max_event_size=None):
                        yield stream.hear(frame)
                stream.require_end(response)
                return
            except TROUBLE as error:
                await asyncio.sleep(attempts.pause_after(error))
