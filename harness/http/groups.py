"""The groups of routes that HARNESS_DISABLE can switch off, by how their paths begin."""

GROUPS = {
    "cron": ("/v1/cron/",),
    "relay": ("/v1/relay/",),
    "webhooks": ("/v1/webhooks/", "/v1/external/"),
    "mcp": ("/mcp/",),
    "mcp-servers": ("/v1/mcp/",),
    "search": ("/v1/search/",),
    "skills": ("/v1/skills/",),
    "profiles": ("/v1/profiles/",),
    "subagents": ("/v1/subagents/",),
    "conversations": ("/v1/conversations/",),
    "script-workflows": ("/v1/script-workflows/", "/v1/script-workflow-runs/"),
    "workflows": ("/v1/workflows/",),
    "networks": ("/v1/networks/",),
    "recipes": ("/v1/recipes/",),
}


def group_of(path: str) -> str:
    return next((group for group, prefixes in GROUPS.items() if f"{path}/".startswith(prefixes)), "")
