"""A stdio server from before the stateless revision, with tools that providers would refuse as they are."""

import json
import sys
import time
from pathlib import Path

TOOLS = [
    {
        "name": "either",
        "inputSchema": {"type": "object", "anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]},
    },
    {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}},
    {"name": "misspelt", "inputSchema": {"type": "object", "properties": {"a": {"type": "strng"}}}},
    {"name": "shapeless", "inputSchema": 5},
    {"name": "long" * 30, "inputSchema": {}},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "old", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {
        "content": [
            {"type": "text", "text": "old but good\ud83d"},
            {"type": "image", "data": "AA==", "mimeType": "image/png"},
        ]
    },
}

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            print('{"jsonrpc": "2.0", "method": "notifications/message", "params": {}}\n' * 3000)
            result = RESULTS.get(request["method"])
            if request["method"] == "tools/list":
                later = request.get("params", {}).get("cursor") == ""
                result = {"tools": TOOLS if later else TOOLS[:1], "nextCursor": ""}
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    for state in sys.argv[1:]:
        time.sleep(0.05)
        Path(state).touch()
