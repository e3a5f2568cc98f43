"""Keys, tenants, secrets and the sandbox, each held against a list that the code itself gives.

Tenant crimson has one of everything and then does nothing, so any new event of its own is a stranger's doing.
"""

import ast
import hmac
import json
import re
import socket
import sqlite3
import uuid
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import msgspec
import pytest

import harness
from harness.http.api import ROUTES
from harness.http.mcp.tools import TOOLS
from harness.http.routes import SSE
from harness.settings import VARIABLES, WEBHOOK_SECRETS
from tests.support.model import call, say, together
from tests.support.outside import Service
from tests.support.programs import Program
from tests.support.server import PROVIDER_KEY, Server, error_of, lines_of, payloads, results
from tests.support.tools import git, plant, repository
from tests.support.waiting import until

ROOT = Path(harness.__file__).parents[1]
VICTIM = "crimson"
"""Also in every name and text of that tenant's."""
NEVER = "0 0 29 2 *"
QUESTION = {"question": "Which?", "options": [{"label": "a"}, {"label": "b"}], "id": "q"}
SECRET_VARIABLES = [*WEBHOOK_SECRETS.values(), *(name for name in VARIABLES if name.endswith(("_KEY", "_TOKEN")))]
SECRETS = {name: uuid.uuid4().hex for name in (*SECRET_VARIABLES, "put", "header", "query", "added", "env")}

CONFIG = """
[mcp_servers.web]
url = "{outside}/mcp?key={query}"
headers = {{ authorization = "Bearer {header}" }}
tenants = ["keeper"]
[mcp_servers.local]
command = "{bin}/mcp"
env = {{ TOKEN = "{env}" }}
tenants = ["keeper", "boxed"]
[providers.own]
base_url = "{model}"
api_key_env = "OWN_KEY"
[providers.queried]
base_url = "{model}?key={query}"
"""
FILES = {
    "workflows/ask.py": """
        from harness import workflow

        @workflow("ask")
        async def ask(ctx):
            return await ctx.question("Ship it?", ["Yes", "No"])
    """,
    "workflows/gate.yaml": "{name: gate, steps: [{id: gate, type: checkpoint, checkpoint: {}}]}",
    "workflows/shell.yaml": "{name: shell, steps: [{id: a, type: tool, tool: bash, args: {command: '{{inputs.c}}'}}]}",
    "workflows/program/workflow.json": json.dumps(
        {"name": "program", "description": "d", "version": 1, "language": "sh", "entrypoint": "main"}
    ),
    "workflows/program/main": """#!/bin/sh\nprobe bundle; echo '{"type": "result"}'""",
    "networks/solo.yaml": "{name: solo, roles: [{id: only, prompt: hi}]}",
    "recipes/sh.yaml": "{name: sh, description: d, steps: [{name: a, tool: bash, args: {command: probe recipe}}]}",
}
# It tries a file and a listener of the test's own, and reports under .git, where a worktree's commands can write too.
PROBE = """#!/bin/bash
exec > "${{2:-{reports}}}/$1" 2>/dev/null
read -r word < {private}; [ "$word" = private ] && echo can read
echo "$1" >> {private}
: > /dev/tcp/127.0.0.1/{port} && echo can connect
env
echo probed
"""
STDIO_SERVER = """#!/bin/bash
while read -r line; do
    [[ $line =~ \\"id\\":([^,]+), ]] || continue
    answer='"result": {result}'
    case $line in
        *discover*) answer='"error": {{"code": -32601, "message": "unknown"}}';;
        *'"die"'*) echo "bad token $TOKEN" >&2; exit 1;;
        *tools/call*) env -u TOKEN probe "${{1:-configured-mcp}}";;
    esac
    echo "{{\\"jsonrpc\\": \\"2.0\\", \\"id\\": ${{BASH_REMATCH[1]}}, $answer}}"
done
"""
MCP_RESULT = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "any", "version": "1"},
    "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("work", "die")],
    "content": [],
}
"""It answers each method that we use."""


def outside_answer(heard):
    """An MCP server, a Sourcegraph and a receiver of callbacks. Like real ones, they quote a key that they refuse."""
    complaint = f"bad token {heard.headers.get('authorization', '').rpartition(' ')[2]}"
    if heard.path.startswith("/.api"):
        event = f"event: error\ndata: {json.dumps({'message': complaint})}\n\n" if "die" in heard.path else ""
        return 200, {"content-type": SSE}, f"{event}event: done\ndata: {{}}\n\n".encode()
    if "id" not in (request := json.loads(heard.body or "{}")):
        return 202, {}, b""
    answer = {"result": MCP_RESULT}
    if "discover" in request["method"] or request.get("params", {}).get("name") == "die":
        answer = {"error": {"code": -32601, "message": complaint}}
    body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})
    return 200, {"content-type": "application/json"}, body.encode()


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    """The one server of this file."""
    folder = tmp_path_factory.mktemp("security")
    with ExitStack() as opened:
        site = opened.enter_context(Server(folder, model, **{name: SECRETS[name] for name in SECRET_VARIABLES}))
        site.model, site.outside = model, opened.enter_context(closing(Service()))
        site.outside.answer = outside_answer
        site.bin, site.reports = folder / "bin", site.user_home / "harness-workspaces/boxed/.git/reports"
        port = opened.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        scripts = {
            "bin/probe": PROBE.format(reports=site.reports, private=folder / "private", port=port),
            "bin/mcp": STDIO_SERVER.format(result=json.dumps(MCP_RESULT)),
            "private": "private\n",
        }
        plant(folder, {name: text.encode() for name, text in scripts.items()})
        site.plant(FILES).configure(CONFIG.format(outside=site.outside.url, bin=site.bin, model=model.url, **SECRETS))
        for program in (*site.bin.iterdir(), site.home / "workflows/program/main"):
            program.chmod(0o755)
        yield site.start(
            PATH=f"{site.bin}:{site.settings['PATH']}",
            HARNESS_LOG_LEVEL="debug",
            HARNESS_ROLLOUT_DIR=folder / "rollouts",
            HARNESS_SOURCEGRAPH_ENDPOINT=site.outside.url,
        )


def ok(response):
    assert response.is_success, (response.request, response.text)
    return response.json() if response.content else None


def archived(site, run_id):
    return until(lambda: next(site.cwd.glob(f"rollouts/*/{run_id}.jsonl"), None))


class Tenant:
    """Each method makes a thing of one kind, and gives its id once the server has no more to do for it."""

    def __init__(self, site, name):
        self.site, self.name, self.api = site, name, site.tenant(name, "admin")
        self.workspace = site.user_home / "harness-workspaces" / name
        self.workspace.mkdir(parents=True)
        self.own = cache(lambda kind: getattr(self, kind)())

    def new_name(self):
        return f"{self.name}-{uuid.uuid4().hex[:8]}"

    def play(self, *turns, **fields):
        return self.api.play(self.site.model.script(*turns, say(f"{self.name} is done")), **fields)

    def _held(self, turn, kind, **fields):
        run_id = self.api.start(self.site.model.script(turn, say("ok")), **fields)
        self.api.wait_for(run_id, kind)
        return run_id

    def _waiting(self, run_id):
        return until(lambda: ok(self.api.get("/v1/checkpoints", params={"run_id": run_id}))["checkpoints"])[0]["id"]

    def run(self):
        return self.play(model=self.new_name())[0]["run_id"]

    def approval(self):
        return self._held(call("ls"), "tool.approval_required", permissions={"approval": "all"})

    def question(self):
        return self._held(call("AskUserQuestion", questions=[QUESTION]), "run.waiting_for_user")

    def checkpoint(self):
        return self._waiting(self.approval())

    def conversation(self):
        self.play(conversation_id=(name := self.new_name()))
        return name

    def subagent(self):
        handoff = {"parent_run_id": self.own("run")}
        body = {"prompt": self.site.model.script(say(self.name)), "parent_context_handoff": handoff}
        name = ok(self.api.post("/v1/subagents", json=body))["id"]
        return ok(self.api.post(f"/v1/subagents/{name}/wait"))["id"]

    def script_run(self):
        self._waiting(run_id := self.api.launch("ask"))
        return run_id

    def cancelled_script_run(self):
        ok(self.api.post(f"/v1/script-workflow-runs/{(run_id := self.script_run())}/cancel"))
        return ok(self.api.get(f"/v1/script-workflow-runs/{run_id}/wait"))["id"]

    def step_run(self):
        self._waiting(run_id := ok(self.api.post("/v1/workflows/gate/runs", json={}))["run_id"])
        return run_id

    def job(self, command="true", **fields):
        body = {"name": self.new_name(), "schedule": NEVER, "execution_type": "shell"}
        return ok(self.api.post("/v1/cron/jobs", json=body | {"execution_config": {"command": command}} | fields))["id"]

    def paused_job(self):
        return self.job(status="paused")

    def job_name(self):
        return ok(self.api.get(f"/v1/cron/jobs/{self.job()}"))["name"]

    def worker(self):
        return ok(self.api.post("/v1/relay/workers", json={"id": self.new_name(), "name": self.name}))["id"]

    def skill(self, text="Hi"):
        name = self.new_name()
        plant(self.workspace, {f".harness/skills/{name}/SKILL.md": f"---\ndescription: d\n---\n{text}".encode()})
        return name

    def profile(self):
        return ok(self.api.post(f"/v1/profiles/{self.new_name()}", json={"description": self.name}))["name"]

    def mcp_server(self):
        headers = {"authorization": f"Bearer {SECRETS['added']}"}
        body = {"url": f"{self.site.outside.url}/mcp", "name": self.new_name(), "headers": headers}
        return ok(self.api.post("/v1/mcp/servers", json=body))["name"]

    def key(self):
        body = {"name": self.name, "scopes": ["runs:read"], "tenant_id": self.name}
        return ok(self.api.post("/v1/keys", json=body))["id"]


# What a path's id names: the first line that begins the route's. A route with an id and no line fails the walk.
KINDS = {
    "POST /v1/runs/{run_id}/approve": ["approval"],
    "POST /v1/runs/{run_id}/deny": ["approval"],
    "POST /v1/runs/{run_id}/cancel": ["question"],
    "POST /v1/runs/{run_id}/steer": ["question"],
    "POST /v1/runs/{run_id}/compact": ["question"],
    "PUT /v1/runs/{run_id}/todos": ["question"],
    "/v1/runs/{run_id}/input": ["question"],
    "/v1/runs/{run_id}": ["run"],
    "/v1/cron/runs/{run_id}": ["run"],
    "/v1/checkpoints/{checkpoint_id}": ["checkpoint"],
    "/v1/conversations/{name}": ["conversation"],
    "/v1/subagents/{name}": ["subagent"],
    "POST /v1/script-workflow-runs/{run_id}/resume": ["cancelled_script_run"],
    "/v1/script-workflow-runs/{run_id}": ["script_run"],
    "/v1/workflow-runs/{run_id}": ["step_run"],
    "POST /v1/cron/jobs/{name}/resume": ["paused_job"],
    "/v1/cron/jobs/{name}": ["job", "job_name"],
    "/v1/relay/workers/{worker_id}": ["worker"],
    "/v1/skills/{name}": ["skill"],
    "/v1/profiles/{name}": ["profile"],
    "/v1/mcp/servers/{name}": ["mcp_server"],
    "/v1/keys/{key_id}": ["key"],
}
# These names are no tenant's: they are the operator's, or of something that is yet to be made.
NAMES = {
    "POST /v1/profiles/{name}": "new",
    "/v1/script-workflows/{name}": "ask",
    "/v1/workflows/{name}": "gate",
    "/v1/networks/{name}": "solo",
    "/v1/recipes/{name}": "sh",
    "/v1/providers/{name}": "groq",
}
BODIES = {
    "POST /v1/runs": {"prompt": "hi"},
    "POST /v1/runs/{run_id}/continue": {"prompt": "hi"},
    "POST /v1/runs/{run_id}/steer": {"prompt": "hi"},
    "POST /v1/runs/{run_id}/input": {"answers": {"q": "a"}},
    "POST /v1/conversations/{name}/compact": {"keep_from_step": 1, "summary": "short"},
    "POST /v1/conversations/cleanup": {"max_age_days": 1e-9},
    "POST /v1/agents": {"prompt": "hi"},
    "POST /v1/summarize": {"messages": [{"content": "hi"}]},
    "POST /v1/subagents": {"prompt": "hi"},
    "POST /v1/profiles/{name}": {"description": "d"},
    "POST /v1/cron/jobs": {
        "name": "new",
        "schedule": NEVER,
        "execution_type": "shell",
        "execution_config": {"command": "true"},
    },
    "POST /v1/cron/runs": {"prompt": "hi", "job_id": "j", "execution_id": "e", "correlation_key": "cron/j/e"},
    "POST /v1/relay/workers": {"id": "new", "name": "new"},
    "POST /v1/relay/workers/{worker_id}/reports": {"instance": "i"},
    "POST /v1/search/code": {"query": "a"},
    "POST /v1/keys": {"name": "new", "scopes": ["admin"]},
    "PUT /v1/providers/{name}/key": {"key": SECRETS["put"]},
}
QUERY = {"seconds": 0.001, "instance": "i", "workspace": "/w"}
"""So that a wait ends, and a worker's stream begins."""
OPEN = {"GET /healthz", "GET /openapi.json"}
READING_POSTS = {"POST /v1/subagents/{name}/wait", "POST /mcp"}
OPERATORS = {"GET /metrics", "GET /v1/server/checks", "PUT /v1/providers/{name}/key"}
OPERATOR_CROSSES = ("/v1/keys", "/v1/cron/runs")
"""The default tenant's admins manage every tenant's keys, and run a scheduler for them all."""
SAME_FOR_ALL = {"/v1/models", "/v1/providers", "/v1/script-workflows", "/v1/workflows", "/v1/networks", "/v1/recipes"}
NO_404 = {"GET /v1/conversations/{name}/runs": {"runs": []}, "DELETE /v1/conversations/{name}": {"deleted": True}}
"""What these answer for any id that the caller does not have."""


def line_of(route):
    return f"{route.method} {route.path}"


def lookup(table, route):
    return next(
        (table[start] for start in table if line_of(route).startswith(start) or route.path.startswith(start)), None
    )


def kinds_of(route):
    ids = route.path.count("{")
    kinds = None if lookup(NAMES, route) else lookup(KINDS, route)
    assert ids == bool(kinds or lookup(NAMES, route)), f"say in KINDS or NAMES what the ids of {line_of(route)} name"
    return kinds or []


def fields_of(route, part):
    return getattr(route.types.get(part) or route.described.get(part), "__struct_fields__", ())


def send(api, route, name="x", query=None, body=None, headers=None):
    """A valid request. A stream is left as soon as it has begun."""
    path = re.sub(r"{\w+}", lookup(NAMES, route) or name, route.path)
    options = {
        "params": (QUERY if "{" in route.path else {}) | (query or {}),
        "json": None if route.method == "GET" else BODIES.get(line_of(route), {}) | (body or {}),
        "headers": headers,
    }
    with api.stream(route.method, path, **options) as response:
        if not (route.media_type == SSE and response.is_success):
            response.read()
    return response


@pytest.fixture(scope="module")
def crimson(site):
    crimson = Tenant(site, VICTIM)
    crimson.ids = {kind: crimson.own(kind) for kinds in KINDS.values() for kind in kinds}
    crimson.secret = ok(crimson.api.get("/v1/callbacks/secret"))["secret"]
    return crimson


@pytest.fixture(scope="module")
def blue(site):
    return Tenant(site, "blue")


@pytest.fixture
def victim(site, crimson):
    """Crimson, which must be as it was when the test ends."""

    def state():
        with closing(sqlite3.connect(site.home / "harness.db")) as db:
            query = "select position, type from events join streams on streams.id = stream where streams.tenant = ?"
            return sorted(db.execute(query, [VICTIM])), ok(crimson.api.get("/v1/callbacks/secret"))

    def shown_in(text, *sent):
        """An answer may quote what it was asked."""
        for each in sent:
            text = text.replace(each, "")
        return [mark for mark in (VICTIM, crimson.secret, *crimson.ids.values()) if mark in text]

    before, crimson.shown_in = state(), shown_in
    site.model.script(summary=say("The scripted model plays this to any prompt that it does not know."))
    yield crimson
    assert state() == before


def test_every_route_needs_a_key_with_its_documented_scope_or_a_signature(site, victim):
    documented = dict(re.findall(r"^\| `(\w+ /\S+)` \| `([\w:]+)` \|", (ROOT / "docs/api.md").read_text(), re.M))
    nobody, forger = site.client(), site.client(f"{victim.api.token[:-4]}fake")
    reader, writer = site.tenant("weak", "runs:read"), site.tenant("weak", "runs:write")
    for route in ROUTES:
        line = line_of(route)
        if not route.scope:
            for api in (nobody, victim.api):
                response = send(api, route)
                assert response.is_success if line in OPEN else error_of(response) == (401, "invalid_signature"), line
            continue
        assert route.scope == (documented | {"POST /mcp": "runs:read"})[re.sub(r"{\w+}", "{id}", line)], line
        assert route.scope != "runs:read" or route.method == "GET" or line in READING_POSTS, line
        assert error_of(send(forger, route)) == (401, "unauthorized"), line
        # A URL ends up in histories and logs, so only a stream, which has no other way, takes a key in it.
        in_query = {} if route.media_type == SSE else {"token": victim.api.token}
        assert error_of(send(nobody, route, query=in_query)) == (401, "unauthorized"), line
        for api in {"runs:read": [], "runs:write": [reader], "admin": [reader, writer]}[route.scope]:
            response = send(api, route)
            assert (response.status_code, response.json().get("required")) == (403, route.scope), line
        if line in OPERATORS:
            assert error_of(send(victim.api, route)) == (403, "forbidden"), line
            assert send(site.api, route).is_success, line


def test_another_tenants_id_is_answered_as_one_that_does_not_exist(site, victim, blue):
    for route, kind in ((each, kind) for each in ROUTES for kind in kinds_of(each)):
        line, theirs = line_of(route), victim.ids[kind]
        missing = send(blue.api, route, unknown := theirs[:-8] + "0" * 8)
        assert missing.json() == NO_404[line] if line in NO_404 else missing.status_code == 404, (line, missing.text)
        for api in (blue.api,) if route.path.startswith(OPERATOR_CROSSES) else (blue.api, site.api):
            response = send(api, route, theirs)
            assert response.status_code == missing.status_code, line
            assert response.text == missing.text.replace(unknown, theirs), line
        claimed = send(blue.api, route, theirs, {"tenant_id": VICTIM})
        assert claimed.status_code in (400, missing.status_code) and not victim.shown_in(claimed.text, theirs), line
        # The same request works on the caller's own, so only the id was refused.
        own = send(blue.api, route, blue.own(kind) if route.method == "GET" else getattr(blue, kind)())
        assert own.is_success, (line, own.text)


def test_no_list_or_search_shows_another_tenants_data(site, victim, blue):
    for route in ROUTES:
        if route.method != "GET" or not route.scope or route.media_type == SSE or kinds_of(route):
            continue
        line, fields = line_of(route), fields_of(route, "query")
        search = {"q": VICTIM} if route.path.endswith("/search") else {}
        if not (route.path in SAME_FOR_ALL or "{" in route.path or line in OPERATORS):
            assert victim.shown_in(send(victim.api, route, query=search).text), f"give {VICTIM} something in {line}"
        queries = [{"tenant_id": VICTIM}, *([{"q": VICTIM}] if "q" in fields else [])]
        queries += [{"workspace": str(victim.workspace)}] if "workspace" in fields else []
        for field in fields:
            if field == "cursor" or (field.endswith("_id") and field != "tenant_id"):
                queries += [{field: theirs} for theirs in victim.ids.values()]
        for query in queries:
            text = send(blue.api, route, query=search | query).text
            assert not victim.shown_in(text, *(each for each in query.values() if each != VICTIM)), (line, query)
        for api in (blue.api,) if route.path.startswith(OPERATOR_CROSSES) else (blue.api, site.api):
            response = send(api, route, query=search)
            assert (response.is_success or line in OPERATORS) and not victim.shown_in(response.text), line
    scope = {"x-cron-tenant-id": VICTIM, "x-cron-conversation-id": "c", "x-cron-agent-id": "a"}
    assert error_of(blue.api.get("/v1/cron/jobs", headers=scope)) == (400, "invalid_request")


def test_no_stream_shows_another_tenants_events_past_or_live(site, victim):
    loud, listener = Tenant(site, f"{VICTIM}-live"), Tenant(site, "listener")
    feeds = [route.path for route in ROUTES if route.media_type == SSE and not kinds_of(route)]
    listener.play(conversation_id="same")
    for path in (*feeds, "/v1/conversations/same/events"):
        assert error_of(listener.api.get(path, params={"tenant_id": VICTIM})) == (400, "invalid_request")
        with site.client().stream("GET", path, params={"token": listener.api.token}) as response:
            loud.play(conversation_id="same")
            last = listener.play(conversation_id="same")[0]["run_id"].encode()
            for line in lines_of(response):
                assert not victim.shown_in(line.decode()), path
                if last in line and b'"run.completed"' in line:
                    break
            else:
                pytest.fail(f"{path} ended")


def test_no_write_acts_for_a_tenant_that_it_names(site, victim):
    api = Tenant(site, "namer").api
    particular = {
        "POST /v1/mcp/servers": {"url": f"{site.outside.url}/mcp"},
        "POST /v1/runs/replay": {"mode": "fork", "rollout_path": api.play("hi")[0]["run_id"]},
    }
    for route in ROUTES:
        line = line_of(route)
        if route.method != "GET" and route.scope and not kinds_of(route) and line not in (*OPERATORS, "POST /mcp"):
            body, claim = particular.get(line, {}), {"tenant_id": VICTIM}
            if "tenant_id" in fields_of(route, "body"):
                assert "does not match" in send(api, route, body=body | claim).text, line
            claimed = send(api, route, query=claim, body=body)
            assert not victim.shown_in(claimed.text), line
            assert claimed.is_success or send(api, route, body=body).is_success, (line, claimed.text)


def test_another_tenants_ids_lead_nowhere_in_a_body_or_as_a_name(site, victim):
    mimic = Tenant(site, "mimic")
    api, ids = mimic.api, victim.ids
    for path in (ids["run"], str(archived(site, ids["run"]))):
        for mode in ("simulate", "fork"):
            body = {"mode": mode, "rollout_path": path}
            assert error_of(api.post("/v1/runs/replay", json=body)) == (404, "rollout_not_found")
        assert victim.api.post("/v1/runs/replay", json=body | {"mode": "simulate"}).is_success
    assert api.post("/v1/runs", json={"prompt": "hi", "profile": ids["profile"]}).status_code == 400
    assert api.post("/v1/agents", json={"skill": ids["skill"]}).status_code == 404
    body = {"prompt": "hi", "parent_context_handoff": {"parent_run_id": ids["question"]}}
    assert "parent_id" not in ok(api.post("/v1/subagents", json=body))

    # Erasing goes by name, and takes along what was started below.
    for name in (ids[kind] for kind in ("conversation", "run", "question", "script_run")):
        assert not payloads(mimic.play(conversation_id=name), "conversation.continued")
        assert not victim.shown_in(api.get(f"/v1/conversations/{name}/export").text)
        ok(api.delete(f"/v1/conversations/{name}"))


def test_a_models_tools_reach_nothing_of_another_tenants(site, victim):
    prober = Tenant(site, "prober")
    listed = {tool["name"]: tool["parameters"] for tool in ok(prober.api.get("/v1/tools"))["tools"]}
    others = {"message": "hi", "expected_updated_at": "2027-01-01T00:00:00Z"}
    calls = {"run_workflow": {"name": "ask", "resume_run_id": victim.ids["cancelled_script_run"]}}
    for name, schema in listed.items():
        if "id" in (required := schema.get("required", ())):
            kind = {"cron": "job", "subagent": "subagent"}[re.search("cron|subagent|$", name)[0]]
            calls[name] = {field: (others | {"id": victim.ids[kind]})[field] for field in required}
    calls["skill"] = {"command": victim.ids["skill"]}
    # A model sees its conversation's jobs and subagents, and any tenant can give a conversation that name.
    turn = together(*(call(name, **arguments) for name, arguments in calls.items()))
    answers = results(prober.play(turn, allowed_tools=list(calls), conversation_id=victim.ids["run"]))
    assert len(answers) == len(calls) and all("not found" in str(each.get("error")) for each in answers), answers
    path = f"../{VICTIM}/.harness/skills/{victim.ids['skill']}/SKILL.md"
    assert "outside the workspace" in results(prober.play(call("read", path=path)))[0]["error"]


def use_mcp(api, tool, arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    result = ok(api.post("/mcp", json=message, headers={"accept": f"application/json, {SSE}"}))["result"]
    text = result["content"][0]["text"]
    return json.loads(text)["error"]["code"] if result.get("isError") else "", text


def test_each_mcp_tool_keeps_to_its_callers_scope_and_tenant(site, victim, blue):
    reader = site.tenant("blue", "runs:read")
    values = {"prompt": "hi", "answers": {"q": "a"}, "query": VICTIM, "summary": "short", "keep_from_step": 1}
    runs = dict.fromkeys(("cancel_run", "steer_run", "compact_run", "submit_user_input", "get_run_input"), "question")
    runs |= dict.fromkeys(("approve_run", "deny_run"), "approval")
    for name, tool in TOOLS.items():
        fields = {field.name: field.required for field in msgspec.structs.fields(tool.args)}
        arguments = {field: values[field] for field in fields if field in values}
        kinds = {"run_id": runs.get(name, "run"), "conversation_id": "conversation"}
        ids = {field: kinds[field] for field, required in fields.items() if required and field not in values}
        if ids:
            theirs = {field: victim.ids[kind] for field, kind in ids.items()}
            assert use_mcp(blue.api, name, arguments | theirs)[0] == "not_found", name
        elif tool.only_reads and f"/v1/{name.removeprefix('list_')}" not in SAME_FOR_ALL:
            assert victim.shown_in(use_mcp(victim.api, name, arguments)[1]), name
        if "tenant_id" in fields:
            assert use_mcp(blue.api, name, arguments | {"tenant_id": VICTIM})[0] == "invalid_request", name
        arguments |= {
            field: blue.own(kind) if tool.only_reads else getattr(blue, kind)() for field, kind in ids.items()
        }
        if not tool.only_reads:
            assert use_mcp(reader, name, arguments)[0] == "insufficient_scope", name
        error, text = use_mcp(reader if tool.only_reads else blue.api, name, arguments)
        assert not error and not victim.shown_in(text), (name, text)


def leaks(site, texts):
    """Which secrets are in these texts, the server's output, or a file that is not meant for them."""
    secrets = SECRETS | {"provider": PROVIDER_KEY} | {f"token {n}": each.token for n, each in enumerate(site.clients)}
    stored = json.loads(b"".join(map(Path.read_bytes, site.home.glob("secrets.json"))) or "{}")
    secrets |= {name: value.removeprefix("whsec_") for name, value in stored.items() if name.startswith("callback")}
    places = {name: text.encode() for name, text in texts.items()}
    for file in (site.output_file, *site.home.glob("harness.db*"), *site.cwd.glob("rollouts/*/*.jsonl")):
        places[file.name] = file.read_bytes()
    return [(name, at) for name, secret in secrets.items() for at in places if secret and secret.encode() in places[at]]


@pytest.fixture(scope="module")
def keeper(site):
    return Tenant(site, "keeper")


def test_no_secret_is_stored_logged_exported_or_given_to_a_tool(site, keeper):
    api, texts = keeper.api, {}
    ok(site.api.put("/v1/providers/own/key", json={"key": SECRETS["put"]}))
    added = f"mcp_{keeper.mcp_server().replace('-', '_')}_work"
    tools = [added, "mcp_web_work", "mcp_local_work"]
    commands = call("bash", command="env; cat /proc/$PPID/environ")
    used = keeper.play(
        together(commands, *map(call, tools)),
        allowed_tools=["bash", *tools],
        permissions={"network": True},
        callback_url=f"{site.outside.url}/callback",
    )
    assert [each.get("error") for each in results(used)] == [None] * 4
    unconfined = keeper.play(call("bash", command="env"), permissions={"sandbox": "unrestricted"})
    assert "PATH=" in results(used)[0]["output"] and "PATH=" in results(unconfined)[0]["output"]
    assert results(unconfined)[0]["sandbox_mechanism"] == "none"
    runs = [used, unconfined]
    for provider, key in (("openai", PROVIDER_KEY), ("anthropic", PROVIDER_KEY), ("own", SECRETS["put"])):
        refusal = 401, {}, {"error": {"message": f"Incorrect API key provided: {key}"}}
        runs.append(keeper.play(say(refusals=[refusal]), provider_name=provider))
        assert "Incorrect API key" in runs[-1][-1]["payload"]["error"]
    ok(api.post("/v1/search/code", json={"query": "a"}))
    until(lambda: [each for each in site.outside.heard if each.path == "/callback"])
    sent = str(site.outside.heard)
    assert all(SECRETS[name] in sent for name in ("header", "query", "added", "HARNESS_SOURCEGRAPH_TOKEN"))

    signature = hmac.digest(SECRETS["GITHUB_WEBHOOK_SECRET"].encode(), b"{}", "sha256").hex()
    for given, status in ((signature, 200), ("00", 401)):
        headers = {"x-hub-signature-256": f"sha256={given}", "x-github-event": "ping", "x-github-delivery": "1"}
        response = api.post("/v1/webhooks/github", content=b"{}", headers=headers)
        assert response.status_code == status and signature not in response.text
        texts[f"webhook {status}"] = response.text
    mistakes = {
        "PUT /v1/providers/own/key": {"key": f"{SECRETS['put']} \N{SNOWMAN}"},
        "POST /v1/mcp/servers": {"url": site.outside.url, "headers": {"x": f"{SECRETS['added']}\n"}},
        f"POST /v1/nowhere?token={api.token}": {},
    }
    for line, body in mistakes.items():
        response = site.api.request(*line.split(), json=body)
        assert response.is_client_error
        texts[line.partition("?")[0]] = response.text

    for run_id in (events[0]["run_id"] for events in runs):
        texts[run_id] = site.client().get(f"/v1/runs/{run_id}/events", params={"token": api.token}).text
        assert "run.started" in texts[run_id]
        for path in (f"/v1/runs/{run_id}", f"/v1/runs/{run_id}/rollout", f"/v1/conversations/{run_id}/export"):
            texts[path] = api.get(path).raise_for_status().text
        archived(site, run_id)
    for route in ROUTES:
        if route.method == "GET" and "{" not in route.path and route.media_type != SSE and "secret" not in route.path:
            texts[route.path] = send(site.api if line_of(route) in OPERATORS else api, route).text
    texts["the model's requests"] = str([each.get("said") for sent in site.model.requests.values() for each in sent])
    assert leaks(site, texts) == []


def test_a_secret_that_another_service_quotes_is_not_passed_on(site, keeper):
    def failure(tool):
        return results(keeper.play(call(tool), allowed_tools=[tool]))[0]["error"]

    texts = {
        "an MCP server's error": failure("mcp_web_die"),
        "an MCP server's stderr": failure("mcp_local_die"),
        "Sourcegraph's error": keeper.api.post("/v1/search/code", json={"query": "die"}).text,
    }
    assert all("bad token" in text for text in texts.values())
    texts["a provider's 404"] = keeper.play(provider_name="queried")[-1]["payload"]["error"]
    assert "HTTP 404" in texts["a provider's 404"]
    assert leaks(site, texts) == []


def test_every_path_by_which_a_run_executes_something_is_confined(site, closing):
    boxed = Tenant(site, "boxed")
    repository(boxed.workspace, {"a": b"old\n", ".gitattributes": b"a filter=mine\n"})
    site.reports.mkdir()
    api, reports = site.tenant("boxed"), {}
    admin, boxed.api = boxed.api, api

    def whole(file):
        return until(lambda: file.exists() and (text := file.read_text()).endswith("probed\n") and text)

    def probed(*names, folder=site.reports):
        reports.update({name: whole(folder / name) for name in names})

    def use(tool, /, **arguments):
        return boxed.play(call(tool, **arguments), allowed_tools=[tool, "bash"])

    def escapes(report):
        return re.findall(r"^can \w+", report, re.M)

    admin.play(
        site.model.script(call("bash", command="probe free"), say("ok")), permissions={"sandbox": "unrestricted"}
    )
    probed("free")
    assert escapes(reports.pop("free")) == ["can read", "can connect"]

    first = use("bash", command="probe bash")[0]["run_id"]
    boxed.play(
        call("bash", command="probe job", run_in_background=True), call("job_output", shell_id="job_1", wait=True)
    )
    use("agent", prompt=site.model.script(call("bash", command="probe subagent"), say("ok")))
    probed("bash", "job", "subagent")

    use("skill", command=boxed.skill("!`probe skill-tool`"))
    ok(api.post("/v1/agents", json={"skill": boxed.skill("!`probe skill-run`")}))
    probed("skill-tool", "skill-run")

    boxed.play(call("mcp_own_work"), mcp_servers=[{"name": "own", "command": "mcp", "args": ["own-mcp"]}])
    use("mcp_local_work")
    probed("own-mcp", "configured-mcp")

    made = use("cron_create", name="c", schedule=NEVER, execution_type="shell", command="probe cron-tool")
    for job in (boxed.job("probe cron"), results(made)[0]["id"]):
        ok(api.post(f"/v1/cron/jobs/{job}/run"))
    probed("cron", "cron-tool")

    ok(api.post("/v1/workflows/shell/runs", json={"input": {"c": "probe step"}}))
    api.launch("program")
    use("run_recipe", name="sh")
    probed("step", "bundle", "recipe")

    # A recording is the caller's own text, so the rights in it are asked for anew.
    recording = api.get(f"/v1/runs/{first}/rollout").text
    assert recording != (wider := recording.replace('"sandbox":"workspace"', '"sandbox":"unrestricted"'))
    assert api.post("/v1/runs/replay", json={"mode": "fork", "rollout": wider}).json()["required"] == "admin"
    (site.reports / "bash").unlink()
    ok(api.post("/v1/runs/replay", json={"mode": "fork", "rollout": recording}))
    reports["before the fork"] = reports["bash"]
    probed("bash")

    # Git runs what the repository's config and hooks name, and a run can write those.
    (boxed.workspace / "a").write_text("new\n")
    for tool in ("git_status", "git_diff"):
        git(boxed.workspace, "config", "filter.mine.clean", f"probe {tool} < /dev/null; cat")
        use(tool)
    git(boxed.workspace, "config", "filter.mine.clean", "probe worktree-filter < /dev/null; cat")
    for hook in ("post-checkout", "reference-transaction"):
        (file := boxed.workspace / ".git/hooks" / hook).write_text(f"#!/bin/sh\nprobe {hook}-$(date +%N)")
        file.chmod(0o755)
    events = boxed.play(call("bash", command="echo newer > a; probe worktree"), workspace_type="worktree")
    ok(api.delete(f"/v1/conversations/{events[0]['run_id']}"))
    hooked = [file.name for file in site.reports.glob("*-[0-9]*")]
    assert {name.rpartition("-")[0] for name in hooked} == {"post-checkout", "reference-transaction"}
    probed("git_status", "git_diff", "worktree", "worktree-filter", *hooked)

    (files := site.cwd / "worker/files").mkdir(parents=True)
    settings = {"HARNESS_URL": api.base_url, "HARNESS_TOKEN": api.token, "PATH": site.settings["PATH"]}
    worker = closing(Program(files.parent, "worker", "--location-type", "vm", "--workspace", files, **settings))
    worker.says("connected as")
    boxed.play(call("bash", command="probe worker ."), workspace_type="vm")
    probed("worker", folder=files)

    assert {name: escapes(report) for name, report in reports.items() if escapes(report)} == {}
    assert (site.cwd / "private").read_text() == "private\nfree\n"
    assert leaks(site, reports | {"the worker's output": worker.output}) == []


STARTS_A_PROCESS = re.compile(
    r"(subprocess|multiprocessing|pty)\.[a-zP]\w*|os\.(system|popen|fork\w*|exec\w+|\w*spawn\w*)"
    r"|.*(subprocess_(exec|shell)|ProcessPoolExecutor|(open|run)_process|stdio_client)"
)
WORTH_PARSING = re.compile(r"(sub|multi|_)process|ProcessPool|\b(os|pty|stdio_client|Command|Policy)\b|\.command\(")
UNCONFINED = {
    "tools/sandbox/process.py": "the sandbox's launcher",
    "tools/sandbox/launcher.py": "the sandbox's launcher",
    "tools/places.py": "chmod and rm, from the system's PATH",
    "agent/output_schema.py": "our schema validator",
    "providers/prices.py": "our price list",
    "cli/demo.py": "the server, for a person at a terminal",
}
PROBED = {
    *("tools/shell.py", "tools/git.py", "tools/worktree.py", "tools/mcp/connection.py", "agent/skills.py"),
    *("automation/cron/scheduler.py", "workflows/programs.py"),
}
"""Those that the test above reaches."""


def test_nothing_else_starts_a_process():
    found = {"unconfined": set(), "commands": set(), "policies": set()}
    for file in (ROOT / "harness").rglob("*.py"):
        if not WORTH_PARSING.search(text := file.read_text()):
            continue
        name, nodes = str(file.relative_to(ROOT / "harness")), list(ast.walk(ast.parse(text)))
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        imported = {f"{n.module}.{each.name}" for n in nodes if isinstance(n, ast.ImportFrom) for each in n.names}
        if any(map(STARTS_A_PROCESS.fullmatch, called | imported)):
            found["unconfined"].add(name)
        if any(each.endswith(".command") for each in called) and not name.startswith("cli/"):
            found["commands"].add(name)
        if called & {"Command", "Policy"}:
            found["policies"].add(name)
    policies = {"tools/workspace.py", "tools/sandbox/spawn.py"}
    assert found == {"unconfined": set(UNCONFINED), "commands": PROBED, "policies": policies}
