"""Code search, and the groups of routes that can be switched off."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from harness.http.api import ROUTES
from harness.http.groups import GROUPS
from tests.support.server import error_of

LINES = [{"line": "def a():", "lineNumber": 0, "offsetAndLengths": [[4, 1]]}, {"line": "a()", "lineNumber": 9}]
MATCHES = [
    {"type": "content", "repository": "r", "path": "a.py", "lineMatches": LINES},
    {"type": "path", "repository": "r", "path": "a.md"},
    {"type": "repo", "repository": "other"},
]


def stream(*events):
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    return lambda heard: (200, {"content-type": "text/event-stream"}, body.encode())


def test_code_search_reads_sourcegraphs_stream(api, own, service):
    def search(**body):
        return own.api.post("/v1/search/code", json={"query": "a & b"} | body)

    assert error_of(api.post("/v1/search/code", json={"query": "a"})) == (501, "not_configured")
    own.start(HARNESS_SOURCEGRAPH_ENDPOINT=service.url, HARNESS_SOURCEGRAPH_TOKEN="sgp_1")
    service.answer = stream(("progress", {"done": False}), ("matches", MATCHES), ("filters", []), ("done", {}))
    found = search().json()
    assert found["count"] == 4 and found["results"][1] == {
        "repository": "r",
        "file": "a.py",
        "line": 10,
        "content": "a()",
    }
    method, path, headers, _ = service.heard[0]
    assert (method, urlsplit(path).path, headers["authorization"]) == ("GET", "/.api/search/stream", "token sgp_1")
    assert parse_qs(urlsplit(path).query) == {"q": ["a & b"], "v": ["V3"], "display": ["20"]}
    assert search(limit=1).json()["count"] == 1 and error_of(search(query=" ")) == (400, "invalid_request")

    service.answer = stream(("alert", {"title": "Bad query", "description": "why"}), ("done", {}))
    assert search().json() == {"count": 0, "results": [], "alert": "Bad query: why"}
    for service.answer in (
        stream(("error", {"message": "broken"})),
        stream(("matches", MATCHES)),
        lambda heard: (401, {}, b"no"),
        lambda heard: (200, {"content-type": "text/html"}, b"<html>"),
    ):
        assert error_of(search()) == (502, "upstream_error")
    assert "sgp_1" not in own.output


def test_each_group_that_is_switched_off_answers_501(own):
    assert "there is no group 'crn'" in own.refusal(HARNESS_DISABLE="crn")
    api = own.start(HARNESS_DISABLE=", ".join(GROUPS)).api
    routes = [(route.method, re.sub(r"{[^}]+}", "x", route.path)) for route in ROUTES]
    for prefix in (prefix for prefixes in GROUPS.values() for prefix in prefixes):
        answers = {error_of(api.request(method, path)) for method, path in routes if f"{path}/".startswith(prefix)}
        assert answers == {(501, "not_configured")}, prefix
    assert "HARNESS_DISABLE" in api.play("hi", workspace_type="vm")[-1]["payload"]["error"]
    assert "cron_create" not in api.get("/v1/tools").text
