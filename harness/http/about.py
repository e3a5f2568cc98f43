"""The server as a whole: what it is, and what has been used."""

from importlib.metadata import version
from typing import Annotated

from litestar import Router, get
from msgspec import Meta, Struct

from harness import clock
from harness.events.fact import DEFAULT_TENANT
from harness.events.keys import Scope
from harness.http.call import Call, needs
from harness.projections.usage import Interval, Used, usage_since


class ServerInfo(Struct, frozen=True):
    version: str
    tenant_id: str
    scopes: tuple[Scope, ...]
    auth_disabled: bool
    default_provider: str
    default_model: str


class UsageQuery(Struct, frozen=True):
    tenant_id: str = ""
    days: Annotated[int, Meta(ge=1, le=366)] = 30
    interval: Interval = "day"


@get("/server", before_request=needs("runs:read"))
async def describe_server(request: Call) -> ServerInfo:
    caller, services = request.caller, request.services
    return ServerInfo(
        version("harness-server"),
        caller.tenant or DEFAULT_TENANT,
        caller.scopes,
        services.auth_disabled,
        services.world.router.default,
        services.world.defaults.model,
    )


@get("/usage", before_request=needs("runs:read"))
async def get_usage(request: Call) -> dict[str, list[Used]]:
    query = request.parse_query(UsageQuery)
    tenant, since = request.caller.acting_for(query.tenant_id), clock.now() - query.days * clock.DAY
    return {
        "usage": await request.services.world.log.query_aside(lambda db: usage_since(db, tenant, since, query.interval))
    }


ROUTER = Router("/v1", route_handlers=[describe_server, get_usage])
