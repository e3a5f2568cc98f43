"""Answering one MCP message through the official SDK. There are no sessions, so each gets a server of its own."""

import logging
from importlib.metadata import version
from typing import Any

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from harness.errors import HarnessError
from harness.http.call import Call
from harness.http.mcp.tools import TOOLS, Rest

# It logs each request, and a traceback for each mistake of a client's.
logging.getLogger("mcp").setLevel(logging.CRITICAL)

VERSION = version("harness-server")
LISTING = types.ListToolsResult(
    tools=[
        types.Tool(
            name=name,
            description=tool.description,
            input_schema=tool.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.only_reads),
        )
        for name, tool in TOOLS.items()
    ]
)


async def _list_tools(context: Any, params: Any) -> types.ListToolsResult:
    return LISTING


def answering(request: Call, body: bytes) -> ASGIApp:
    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"unknown tool {params.name[:100]}")
        try:
            result, failed = await TOOLS[params.name].call(Rest(request), params.arguments or {}), False
        except HarnessError as error:
            result, failed = {"error": {"code": error.code, "message": str(error)}}, True
        return types.CallToolResult(
            content=[types.TextContent(text=msgspec.json.encode(result).decode())], is_error=failed
        )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Any] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        server = Server("harness-mcp", version=VERSION, on_list_tools=_list_tools, on_call_tool=call_tool)
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)  # type: ignore[arg-type]

    return app
