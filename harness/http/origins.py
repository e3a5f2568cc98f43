"""Refusing what a web page could send. With auth off, nothing else would."""

import re
from collections.abc import Collection

from harness.connection import LOOPBACK
from harness.errors import HarnessError
from harness.http.call import Call

PORT = re.compile(r":\d*$")


def refuse_foreigners(request: Call, own_hosts: Collection[str]) -> None:
    name = PORT.sub("", host := request.header(b"host").lower()).strip("[]")
    if host and name not in LOOPBACK and name not in own_hosts and name != (request.scope.get("server") or ("",))[0]:
        raise HarnessError("forbidden", f"with auth off, the host {name} must be in HARNESS_ALLOWED_HOSTS")
    refuse_other_origin(request)


def refuse_other_origin(request: Call) -> None:
    origin = request.header(b"origin").lower()
    if (
        origin
        and origin.partition("://")[2] != request.header(b"host").lower()
        and origin not in request.services.cors_origins
    ):
        raise HarnessError("forbidden", "requests from web pages of other origins need HARNESS_CORS_ORIGINS")
