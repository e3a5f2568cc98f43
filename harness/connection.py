"""How a client finds its server and its key."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.errors import StartupError

USUAL_URL = "http://127.0.0.1:8080"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Connection(NamedTuple):
    url: str
    token: str


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in LOOPBACK


def find_server(url: str | None = None, token: str | None = None) -> Connection:
    """What is not given comes from HARNESS_URL and HARNESS_TOKEN. This machine's admin.key never leaves it."""
    url = (url or os.environ.get("HARNESS_URL", "").strip() or USUAL_URL).rstrip("/")
    host = None
    with suppress(ValueError):
        if (parts := urlsplit(url)).scheme in ("http", "https") and parts.port != 0:
            host = parts.hostname
    if not host:
        raise StartupError(f"HARNESS_URL: expected a URL such as {USUAL_URL}, got {url!r}")
    given, token = token is not None, (os.environ.get("HARNESS_TOKEN", "") if token is None else token).strip()
    if not (given or token) and is_local(url):
        with suppress(OSError, UnicodeError):
            home = Path(os.environ.get("HARNESS_HOME", "").strip() or "~/.harness").expanduser()
            token = (home / "admin.key").read_text("utf-8-sig").strip()
    if not (token.isascii() and token.isprintable()):
        raise StartupError("HARNESS_TOKEN is not an API key")
    return Connection(url, token)
