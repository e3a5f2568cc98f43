"""What operators and integrators use: metrics, output, traces, CORS, OpenAPI and embedding."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.model import call, say
from tests.support.programs import Program
from tests.support.server import Client, error_of, results
from tests.test_cron import create

APP = "https://app.example.test"
WORKFLOW = "import harness\n@harness.workflow('mine')\nasync def mine(ctx): pass"
EMBEDDING = """
import sys, uvicorn, harness
from starlette.applications import Starlette
from starlette.routing import Mount

@harness.tool(mutating=False)
def double(n: int) -> int:
    "Twice n."
    return 2 * n

@harness.workflow("mine")
async def mine(ctx):
    return "ran"

app = harness.create_app(harness.load_settings(), tools=[double], workflows=[mine])
if sys.argv[1]:
    app = Starlette(routes=[Mount(sys.argv[1], app)], lifespan=app.lifespan)
uvicorn.run(app, port=0, timeout_graceful_shutdown=1)
"""
STEERING = """
import os, zlib, schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    # No generated URL may be dialled, and no generated command leave the sandbox.
    if isinstance(case.body, dict):
        for name in ("callback_url", "mcp_servers", "url", *["permissions"] * ("cron" in case.path)):
            case.body.pop(name, None)
    # Most requests should be about something that exists.
    for name, value in (case.path_parameters or {}).items():
        if case.method != "DELETE" and zlib.crc32(repr(value).encode()) % 4:
            known = "WORKFLOW" if "workflow-runs" in case.path else "RUN" if name == "run_id" else ""
            case.path_parameters[name] = os.environ.get(known, "mine")
"""


def test_metrics_output_and_traces_tell_of_a_run_and_hold_none_of_its_text(own, model, service):
    api = own.start(
        HARNESS_LOG_FORMAT="json",
        HARNESS_LOG_LEVEL="debug",
        HARNESS_OTEL="true",
        OTEL_EXPORTER_OTLP_ENDPOINT=service.url,
    ).api
    child = model.script(call("read", path="missing"), say("private words"))
    run_id = api.play(model.script(call("agent", prompt=child), say("private words")), allowed_tools=["agent", "read"])[
        0
    ]["run_id"]

    families = text_string_to_metric_families(api.get("/metrics").text)
    metrics = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert metrics["harness_runs", "completed"] == metrics["harness_runs_ended_total", "completed"] == 2
    assert (metrics["harness_tokens_total", "prompt"], metrics["harness_runs", "running"]) == (400, 0)
    assert metrics["harness_commit_seconds_count",] > 0 < metrics["harness_cost_usd_total",]
    assert error_of(own.tenant("other", "admin").get("/metrics")) == (403, "forbidden")

    assert own.stop() == 0
    lines = [json.loads(line) for line in own.output.splitlines()]
    assert [(line["message"], line["tokens"] > 0) for line in lines if line.get("run_id") == run_id] == [
        ("run.completed", True)
    ]
    batches = (ExportTraceServiceRequest.FromString(each.body).resource_spans[0] for each in service.heard)
    spans = {span.span_id: span for batch in batches for span in batch.scope_spans[0].spans}
    tree = sorted(
        (span.name, spans[span.parent_span_id].name if span.parent_span_id else "") for span in spans.values()
    )
    agent, chat = "invoke_agent default", "chat gpt-4.1-mini"
    assert tree == [
        *[(chat, agent)] * 4,
        ("execute_tool agent", agent),
        ("execute_tool read", agent),
        (agent, ""),
        (agent, agent),
    ]
    assert len({span.trace_id for span in spans.values()}) == 1 and "gen_ai.usage.input_tokens" in str(spans)
    assert "private words" not in str(spans) + own.output


def test_only_the_named_origins_may_call_from_a_web_page(api, own):
    def allowed(api, origin):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        return api.options("/v1/runs", headers=asking).headers.get("access-control-allow-origin")

    assert allowed(api, APP) is None
    assert "HARNESS_CORS_ORIGINS" in own.refusal(HARNESS_CORS_ORIGINS="*")
    open_api = own.start(HARNESS_CORS_ORIGINS=f"{APP}/", HARNESS_AUTH_DISABLED="true").api
    assert (allowed(open_api, APP), allowed(open_api, "https://other.example.test")) == (APP, None)
    for path in ("/v1/runs", "/v1/runs/none"):
        assert open_api.get(path, headers={"origin": APP}).headers["access-control-allow-origin"] == APP


def test_a_program_embeds_the_server_alone_or_mounted_with_its_own_tools(own, model, closing, tmp_path):
    for prefix in ("", "/agents"):
        program = Program(tmp_path / "embedder", "-c", EMBEDDING, prefix, program=sys.executable, **own.settings)
        url = re.search(r"running on (\S+)", closing(program).says("running on").output)[1]
        api = closing(Client(url + prefix, (own.home / "admin.key").read_text().strip()))
        assert results(api.play(model.script(call("double", n=21), say("ok")), conversation_id=f"a/{len(prefix)}")) == [
            42
        ]
        assert api.get(f"/v1/conversations/a%2F{len(prefix)}/messages").status_code == 200
        assert api.outcome(api.launch("mine")) == "ran"
        program.process.terminate()
        program.says("Application shutdown complete").process.wait(20)


def test_generated_requests_find_no_500_and_no_answer_outside_the_document(own, service, tmp_path):
    """FUZZ_EXAMPLES makes it longer."""
    service.answer = lambda heard: (200, {"content-type": "text/event-stream"}, b"event: done\ndata: {}\n\n")
    own.plant({"turns.json": '[{"content": "fine"}]', "workflows/mine.py": WORKFLOW})
    own.start(
        HARNESS_PROVIDER="fake", HARNESS_FAKE_TURNS=own.home / "turns.json", HARNESS_SOURCEGRAPH_ENDPOINT=service.url
    )
    api = own.tenant("fuzzed", "admin")
    api.post("/v1/relay/workers", json={"id": "mine", "name": "mine"})
    api.post("/v1/profiles/mine", json={"description": "mine"})
    create(api, name="mine")
    environment = {"RUN": api.start("hi", conversation_id="mine"), "WORKFLOW": api.launch("mine")}
    environment |= {"SCHEMATHESIS_HOOKS": "steering", "PYTHONPATH": str(tmp_path)}
    (tmp_path / "steering.py").write_text(STEERING)

    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.base_url}/openapi.json", "--seed", "1"]
    command += [
        "-H",
        f"Authorization: Bearer {api.token}",
        "--checks",
        checks,
        "--exclude-path-regex",
        "/(events|stream)$",
    ]
    command += ["--phases", "fuzzing", "--max-examples", os.environ.get("FUZZ_EXAMPLES", "3"), "--no-shrink"]
    command += ["--suppress-health-check", "all", "--generation-database", "none", "--warnings", "off"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-2000:]
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) > 100
