"""Accepting a `callback_url`. It is kept apart from the spec, so that no recording or fork carries it."""

from contextlib import suppress
from ipaddress import ip_address

from yarl import URL

from harness.agent.world import World
from harness.auth import Caller
from harness.errors import invalid
from harness.events.callback import CallbackRequested, callback_stream
from harness.events.fact import Stream
from harness.events.writer import Writes
from harness.tools.addresses import is_allowed


def callback_for(world: World, caller: Caller, owner: Stream, url: str) -> Writes:
    if not url:
        return {}
    host = ""
    with suppress(ValueError):
        if (parsed := URL(url)).scheme in ("http", "https") and url.isprintable() and " " not in url:
            host = parsed.host or ""
    if not host:
        raise invalid("callback_url must be an http or https URL")
    # What a name leads to is checked each time that it is dialled.
    with suppress(ValueError):
        address = ip_address("127.0.0.1" if host == "localhost" else host)
        if not (caller.has("admin") or is_allowed(address, world.private_networks)):
            raise invalid(f"callback_url: {host} is private, which needs an admin key or HARNESS_PRIVATE_NETWORKS")
    return {callback_stream(owner): (0, [CallbackRequested(url, caller.has("admin"))])}
