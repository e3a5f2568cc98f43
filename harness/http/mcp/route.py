"""The route. The SDK is slow to load, so it is loaded by the first request."""

import asyncio
from importlib import import_module
from typing import Any

from litestar.types import ASGIApp

from harness.http.call import Call
from harness.http.origins import refuse_other_origin
from harness.http.routes import READ, Routes

JSON_RPC = dict[str, Any]
SHAPES: dict[str | int, Any] = {"body": JSON_RPC, 202: None, **dict.fromkeys((200, 400, 404, 406, 415), JSON_RPC)}

route = Routes()


@route("POST /mcp", READ, timed=False, described=SHAPES)
async def serve_mcp(request: Call) -> ASGIApp:
    """Answer a message of the Model Context Protocol."""
    refuse_other_origin(request)  # The protocol asks for this, with or without a key.
    server = await asyncio.to_thread(import_module, "harness.http.mcp.server")
    app: ASGIApp = server.answering(request, await request.raw_body())
    return app
