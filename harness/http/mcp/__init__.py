"""/mcp: the server as an MCP server."""
