"""Refusing what a web page could send. With auth off, nothing else would."""

import re
from collections.abc import Collection

from litestar.types import Scope

from harness.connection import LOOPBACK
from harness.errors import HarnessError


def refuse_foreigners(scope: Scope, own_hosts: Collection[str], welcome_origins: Collection[str]) -> None:
    headers = dict(scope["headers"])
    host, origin = headers.get(b"host", b"").decode("latin-1").lower(), headers.get(b"origin")
    name = re.sub(r":\d*$", "", host).strip("[]")
    if host and name not in LOOPBACK and name not in own_hosts and name != (scope.get("server") or ("",))[0]:
        raise HarnessError("forbidden", f"with auth off, the host {name} must be in HARNESS_ALLOWED_HOSTS")
    if origin is not None:
        refuse_other_origin(origin.decode("latin-1"), host, welcome_origins)


def refuse_other_origin(origin: str, host: str, welcome: Collection[str]) -> None:
    if origin.lower().partition("://")[2] != host.lower() and origin.lower() not in welcome:
        raise HarnessError("forbidden", "requests from web pages of other origins need HARNESS_CORS_ORIGINS")
