"""The routes as one ASGI application."""

from collections.abc import Collection, Sequence
from functools import partial

from litestar import Litestar, Router, get
from litestar.datastructures import State
from litestar.types import ASGIApp, Receive, Scope, Send

from harness.http import (
    about,
    catalog,
    checkpoints,
    console,
    control,
    conversations,
    cron,
    history,
    keys,
    one_shot,
    relay,
    runs,
    skills,
    subagents,
    webhooks,
    workflows,
)
from harness.http.call import Call, Services
from harness.http.errors import answer_error
from harness.http.gate import MAX_BODY_BYTES, Gate
from harness.http.mcp import route as mcp


@get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok"}


ROUTES = Router(
    "/",
    route_handlers=[
        health,
        *(each.ROUTER for each in (runs, control, checkpoints, one_shot, conversations, history, catalog, keys)),
        *(each.ROUTER for each in (skills, subagents, workflows, about, cron, relay, webhooks, mcp)),
    ],
)


def create_api(
    services: Services,
    timeout_seconds: float,
    own_hosts: Collection[str],
    routers: Sequence[Router] = (ROUTES, console.ROUTER),
) -> ASGIApp:
    gate = partial(Gate, timeout_seconds=timeout_seconds, own_hosts=own_hosts if services.auth_disabled else None)
    app = Litestar(
        routers,
        state=State({"services": services}),
        request_class=Call,
        request_max_body_size=MAX_BODY_BYTES,
        middleware=[gate],
        exception_handlers={Exception: answer_error},
        openapi_config=None,
        logging_config=None,
    )

    async def api(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(f"{conversations.PREFIX}/"):
            # A conversation's id may be any text, so its routes decode the path themselves.
            scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send)

    app.state["api"] = api
    return api
