"""How to reach an MCP server, and what to call its tools."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import sha256
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from harness.events.run import RemoteTool
from harness.events.spec import SandboxLevel
from harness.secrets import query_values

MAX_NAME = 64


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    sandbox: SandboxLevel | None = None
    """In place of the run's, like `network`."""
    network: bool | None = None
    url: str = ""
    headers: dict[str, str] = {}
    tenants: tuple[str, ...] = ()
    """Who may use it; empty for all."""
    transport: str = ""
    """It follows from `command` or `url`."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server has either a command or a url")
        parts = urlsplit(self.url)
        if self.url and (parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc):
            raise ValueError("an MCP server's url is http or https, with no user or password in it")
        if any("\0" in word for word in (self.command, *self.args)):
            raise ValueError("an MCP server's command cannot contain a NUL character")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
                raise ValueError("an MCP server's headers must be printable ASCII")

    @property
    def shown_url(self) -> str:
        """A query may hold a secret."""
        return self.url.partition("?")[0]

    @property
    def secrets(self) -> list[str]:
        variables = (value for name, value in self.env.items() if name not in ("PATH", "HARNESS_WORKSPACE"))
        return [*variables, *self.headers.values(), *query_values(self.url)]


def plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name.lower())


def named(tools: Iterable[RemoteTool]) -> Sequence[RemoteTool]:
    """Give each tool a name that every provider accepts. One that is too long or not unique gets a digest."""
    wanted = {(tool.server, tool.remote_name): tool for tool in tools}
    names = {key: f"mcp_{plain(key[0])}_{plain(key[1])}" for key in wanted}
    uses = Counter(names.values())
    for key, name in names.items():
        if len(name) > MAX_NAME or uses[name] > 1:
            names[key] = f"{name[: MAX_NAME - 9]}_{sha256(repr(key).encode()).hexdigest()[:8]}"
    return [replace(tool, name=names[key]) for key, tool in wanted.items()]
