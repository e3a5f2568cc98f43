"""The tools that fetch a URL."""

import asyncio
import importlib
import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from harness.errors import ToolError
from harness.tools.changes import changing
from harness.tools.tool import Args, Context, tool
from harness.tools.workspace import MAX_FILE_BYTES

MAX_PAGE_BYTES = 2 << 20
PAGE_SECONDS = 30
UNREAD_TAGS = {"script", "style", "noscript", "svg", "template"}
INLINE_TAGS = {"a", "b", "code", "em", "i", "span", "strong", "sub", "sup", "u"}

Url = Annotated[str, Meta(pattern=r"^https?://", max_length=8192)]


class FetchArgs(Args, frozen=True):
    url: Url
    max_chars: Annotated[int, Meta(ge=1, le=1 << 20)] = 30_000

    def paths_for_rules(self) -> list[str]:
        return []


class DownloadArgs(Args, frozen=True):
    url: Url
    file_path: Annotated[str, Meta(min_length=1)]
    timeout_seconds: Annotated[float, Meta(gt=0, le=300)] = 20
    max_bytes: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)] = 1 << 20

    def paths_for_rules(self) -> list[str]:
        return [self.file_path]


class Fetched(NamedTuple):
    status_code: int
    content_type: str
    encoding: str
    body: bytes
    truncated: bool


@tool("reads", needs_network=True)
async def web_fetch(context: Context, args: FetchArgs) -> dict[str, Any]:
    """Read a web page as text."""
    page = await _get(context, args.url, MAX_PAGE_BYTES, PAGE_SECONDS)
    text = page.body.decode(page.encoding, errors="replace")
    if "html" in page.content_type:
        text = await asyncio.to_thread(_text_of, text)
    return {
        "url": args.url,
        "content": text[: args.max_chars],
        "truncated": page.truncated or len(text) > args.max_chars,
    }


@tool("acts", needs_network=True)
async def download(context: Context, args: DownloadArgs) -> dict[str, Any]:
    """Save what is at a URL to a file."""
    context.workspace.resolve(args.file_path)
    page = await _get(context, args.url, args.max_bytes, args.timeout_seconds)

    def save() -> str:
        with changing(context.workspace, [args.file_path]) as files:
            files[args.file_path].content = page.body
        return str(files[args.file_path].report()["version"])

    return {
        "url": args.url,
        "file_path": args.file_path,
        "bytes_written": len(page.body),
        "status_code": page.status_code,
        "content_type": page.content_type,
        "truncated": page.truncated,
        "version": await asyncio.to_thread(save),
    }


async def _get(context: Context, url: str, most_bytes: int, seconds: float) -> Fetched:
    await asyncio.to_thread(importlib.import_module, "harness.tools.outbound")
    import httpx2

    from harness.tools import outbound

    body = bytearray()
    try:
        async with (
            asyncio.timeout(seconds),
            outbound.client(context.workspace.private_networks) as client,
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                raise ToolError(f"{url}: HTTP {response.status_code}")
            async for piece in response.aiter_bytes():
                body += piece
                if len(body) > most_bytes:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError(f"{url}: {str(error) or type(error).__name__}") from error
    except TimeoutError:
        raise ToolError(f"{url}: no whole answer within {seconds:g} seconds") from None
    kind, encoding = response.headers.get("content-type", ""), response.encoding or "utf-8"
    return Fetched(response.status_code, kind, encoding, bytes(body[:most_bytes]), len(body) > most_bytes)


class _TextReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unread = 0
        self._link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unread += tag in UNREAD_TAGS
        if tag == "a":
            self._link = dict(attrs).get("href") or ""
        elif tag not in INLINE_TAGS:
            self.pieces.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self._unread = max(0, self._unread - (tag in UNREAD_TAGS))
        if tag == "a" and self._link and not self._link.startswith("#"):
            self.handle_data(f" ({self._link})")

    def handle_data(self, data: str) -> None:
        if not self._unread:
            self.pieces.append(data)


def _text_of(html: str) -> str:
    reader = _TextReader()
    # Closing takes quadratic time over tags that never end. The line break gives up the last text instead.
    with suppress(AssertionError):  # Its answer to some malformed declarations.
        reader.feed(html + "\n")
    lines = (line.rstrip() for line in "".join(reader.pieces).splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
