"""The routes as one ASGI application."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from litestar import Litestar
from litestar.config.cors import CORSConfig
from litestar.datastructures import State
from litestar.types import ASGIApp, Receive, Scope, Send

from harness.errors import HarnessError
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
from harness.http.errors import answer_error, envelope
from harness.http.mcp import route as mcp
from harness.http.openapi import describing
from harness.http.origins import refuse_foreigners
from harness.http.routes import Route

MODULES = (
    *(about, runs, control, checkpoints, one_shot, history, conversations, subagents, skills, workflows),
    *(cron, relay, webhooks, mcp, catalog, keys),
)
ROUTES = describing([route for module in MODULES for route in module.route])
SERVED = (*ROUTES, *console.route)


def create_api(services: Services, own_hosts: Collection[str], routes: Sequence[Route] = SERVED) -> ASGIApp:
    cors = CORSConfig(list(services.cors_origins), allow_headers=["*"]) if services.cors_origins else None
    app = Litestar(
        [route.for_litestar() for route in routes],
        state=State({"services": services}),
        request_class=Call,
        cors_config=cors,
        exception_handlers={Exception: answer_error},
        openapi_config=None,
        logging_config=None,
    )

    async def api(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(f"{conversations.PREFIX}/"):
            # A conversation's id may be any text, so its routes decode the path themselves.
            scope["path"] = scope["raw_path"].decode("latin-1")
        try:
            if services.auth_disabled:
                refuse_foreigners(scope, own_hosts, services.cors_origins)
        except HarnessError as error:
            await envelope(error)(scope, receive, send)
            return
        with suppress(asyncio.CancelledError):  # The connection is gone, or the server is stopping.
            await app(scope, receive, send)

    app.state["api"] = api
    return api
