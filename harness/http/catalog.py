"""What the server has to offer: models, providers, tools, MCP servers and code search."""

from typing import Any

from litestar import Router, delete, get, post, put
from litestar.params import FromPath

from harness.agent.request import Asked
from harness.automation.code_search import CodeQuery, Hits
from harness.http.call import Call, needs
from harness.providers.keys import KeyText
from harness.providers.routing import ModelInfo, ProviderInfo
from harness.tools.listing import ToolInfo, list_tools
from harness.tools.mcp.servers import NewServer, ServerInfo


class NewKey(Asked, frozen=True):
    key: KeyText


@get("/models", before_request=needs("runs:read"))
async def list_models(request: Call) -> dict[str, list[ModelInfo]]:
    return {"models": await request.services.providers.models()}


@get("/providers", before_request=needs("runs:read"))
async def list_providers(request: Call) -> dict[str, list[ProviderInfo]]:
    return {"providers": await request.services.providers.describe()}


@put("/providers/{name:str}/key", status_code=204, before_request=needs("admin"))
async def set_provider_key(request: Call, name: FromPath[str]) -> None:
    request.caller.require_operator()
    await request.services.provider_keys.put(name, (await request.parse_body(NewKey)).key)


@get("/tools", before_request=needs("runs:read"))
async def get_tools(request: Call) -> dict[str, Any]:
    world = request.services.world
    tools: list[ToolInfo] = await list_tools(world.tools, world.mcp, request.tenant)
    return {"tools": tools, "count": len(tools)}


@get("/mcp/servers", before_request=needs("runs:read"))
async def list_mcp_servers(request: Call) -> dict[str, list[ServerInfo]]:
    return {"servers": await request.services.world.mcp.describe(request.tenant)}


@post("/mcp/servers", before_request=needs("admin"))
async def add_mcp_server(request: Call) -> ServerInfo:
    return await request.services.world.mcp.add(request.tenant, await request.parse_body(NewServer))


@delete("/mcp/servers/{name:str}", before_request=needs("admin"))
async def remove_mcp_server(request: Call, name: FromPath[str]) -> None:
    await request.services.world.mcp.remove(request.tenant, name)


@post("/search/code", status_code=200, before_request=needs("runs:write"))
async def search_code(request: Call) -> Hits:
    return await request.services.sourcegraph.search(await request.parse_body(CodeQuery))


ROUTER = Router(
    "/v1",
    route_handlers=[
        *(list_models, list_providers, set_provider_key, get_tools),
        *(list_mcp_servers, add_mcp_server, remove_mcp_server, search_code),
    ],
)
