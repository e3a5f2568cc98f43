"""The route. The SDK is slow to load, so it is loaded by the first request."""

import asyncio
from importlib import import_module

from litestar import Router, post
from litestar.types import ASGIApp

from harness.http.call import Call, needs
from harness.http.gate import refuse_other_origins


@post("/mcp", before_request=needs("runs:read"))
async def serve_mcp(request: Call) -> ASGIApp:
    # The protocol asks for this with or without a key.
    refuse_other_origins(request.header(b"origin") or None, request.header(b"host"))
    server = await asyncio.to_thread(import_module, "harness.http.mcp.server")
    app: ASGIApp = server.answering(request, await request.raw_body())
    return app


ROUTER = Router("/", route_handlers=[serve_mcp])
