"""Searching code through Sourcegraph's Stream API."""

import asyncio
from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from harness.errors import HarnessError, invalid
from harness.secrets import masked
from harness.shapes.requests import Asked

PATH = "/.api/search/stream"
DEFAULT_LIMIT, MAX_LIMIT = 20, 200
SECONDS = 25
MAX_EVENT_BYTES = 32 << 20
MAX_LINE = 2000


class CodeQuery(Asked, frozen=True):
    query: Annotated[str, Meta(max_length=4000)] = ""
    limit: Annotated[int, Meta(ge=0)] = 0


class CodeHit(Struct, frozen=True):
    repository: str
    file: str = ""
    line: int = 0
    """From 1; 0 for a match that is not on a line."""
    content: str = ""


class CodeHits(Struct, frozen=True, omit_defaults=True):
    count: int
    results: list[CodeHit]
    alert: str = ""


class LineMatch(Struct, frozen=True, rename="camel"):
    line: str = ""
    line_number: int = 0
    """From 0."""


class Symbol(Struct, frozen=True):
    name: str = ""
    line: int = 0


class Match(Struct, frozen=True, rename="camel"):
    repository: str = ""
    path: str = ""
    content: str = ""
    line_matches: list[LineMatch] | None = None
    symbols: list[Symbol] | None = None

    def hits(self) -> Iterator[CodeHit]:
        lines = [(each.line_number + 1, each.line) for each in self.line_matches or ()]
        lines += [(each.line, each.name) for each in self.symbols or ()]
        for number, text in lines or [(0, self.content)]:
            yield CodeHit(self.repository, self.path, number, text[:MAX_LINE])


class Notice(Struct, frozen=True):
    title: str = ""
    description: str = ""
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.title, self.description, self.message)))


class Sourcegraph(NamedTuple):
    endpoint: str
    token: str

    async def search(self, asked: CodeQuery) -> CodeHits:
        if not self.endpoint:
            raise HarnessError("not_configured", "code search needs HARNESS_SOURCEGRAPH_ENDPOINT")
        if not asked.query.strip():
            raise invalid("query is required")
        httpx2 = await asyncio.to_thread(import_module, "httpx2")
        try:
            async with asyncio.timeout(SECONDS):
                return await self._stream(asked.query, min(asked.limit or DEFAULT_LIMIT, MAX_LIMIT))
        except (httpx2.HTTPError, msgspec.DecodeError, TimeoutError) as error:
            raise _upstream(masked(str(error), [self.token]) or f"no answer in {SECONDS} seconds") from error

    async def _stream(self, query: str, limit: int) -> CodeHits:
        import httpx2

        url, hits, alert = self.endpoint.rstrip("/").removesuffix(PATH) + PATH, list[CodeHit](), ""
        headers = {"authorization": f"token {self.token}"} if self.token else {}
        async with (
            await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=None) as http,
            http.sse(url, params={"q": query, "v": "V3", "display": limit}, max_event_size=MAX_EVENT_BYTES) as events,
        ):
            if events.response.status_code != 200:
                raise _upstream(f"it answered {events.response.status_code}")
            async for event in events:
                if event.event == "matches":
                    hits += (hit for match in msgspec.json.decode(event.data, type=list[Match]) for hit in match.hits())
                elif event.event == "alert":
                    alert = self._notice(event.data)
                elif event.event == "error":
                    raise _upstream(self._notice(event.data))
                if event.event == "done" or len(hits) >= limit:
                    return CodeHits(len(hits[:limit]), hits[:limit], alert)
        raise _upstream("its answer ended early")

    def _notice(self, data: str) -> str:
        return masked(str(msgspec.json.decode(data, type=Notice)), [self.token])[:MAX_LINE]


def _upstream(problem: str) -> HarnessError:
    return HarnessError("upstream_error", f"Sourcegraph: {problem}")
