"""YAML workflows, networks, recipes and bundles."""

import json
import re
import subprocess
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.catalog.documents import from_yaml
from harness.decoding import text_of
from harness.errors import BadFile, WorkflowError
from harness.workflows.definitions import load_definition
from harness.workflows.templates import fill_arguments
from tests.support.model import call, say
from tests.support.server import Server, error_of, payloads, results, types

MANIFEST = {"description": "d", "version": 1, "language": "go", "entrypoint": "main.go"}
PROGRAM = r"""#!/bin/bash
read -r start
say() { echo "$1"; }
prompt() { jq -c "{id: $1, type: \"agent\", args: {prompt: .result.prompts[$1], opts: {model: \"\"}}}" <<<"$start"; }
case $(jq -r .result.how <<<"$start") in
    junk) say hello; sleep 60;;
    crash) echo oops >&2; exit 3;;
    peek) cat "$(jq -r .result.path <<<"$start")" >&2; exit;;
esac
say '{"id": "p", "type": "phase", "args": {"title": "Ask"}}'; read -r _
prompt 0; prompt 1; read -r one; read -r two
say '{"id": "q", "type": "question", "args": {"prompt": "Go?"}}'; read -r answer
jq -cs '{type: "result", result: [(.[:2] | sort_by(.id)[].result.output), .[2].result]}' <<<"$one$two$answer"
"""
FILES = {
    "workflows/ship.yaml": """
        name: ship
        description: Draft, then ask
        steps:
          - {id: draft, type: run, run: {prompt: "{{inputs.prompt}}"}}
          - id: gate
            type: checkpoint
            checkpoint: {suspend_payload: {ask: "ok?"}, resume_schema: {required: [ok]}}
          - {id: pick, type: branch, field: steps.gate.output.ok, cases: {true: save}}
          - {id: save, type: tool, tool: write, args: {path: N.md, content: "{{steps.draft.output.output}}"}}
          - {id: never, type: tool, tool: write, args: {path: never, content: ""}}
    """,
    "workflows/peek.yml": "{name: peek, steps: [{id: a, type: tool, tool: read, args: {path: '{{ inputs.path }}'}}]}",
    "workflows/sh.yaml": """
        name: sh
        steps:
          - {id: a, type: tool, tool: bash, args: {command: exit 2}}
          - {id: b, type: tool, tool: bash, args: {command: "exit $(({{steps.a.output.exit_code}} + {{inputs.n}}))"}}
    """,
    "workflows/bad.yaml": "name: bad\nsteps: [{id: a, type: tool, tool: reed}]",
    "networks/ship.yaml": """
        name: ship
        roles: [{id: plan, prompt: "Plan {{inputs.goal}}"}, {id: critic, prompt: "Gaps?"}]
    """,
    "recipes/copy.yaml": """
        name: copy
        description: Copy a file's listing
        parameters: {file: {type: string, description: Path}}
        steps:
          - {name: load, tool: read, args: {path: "{{file}}"}, capture: body}
          - {name: save, tool: write, args: {path: copy, content: "{{body}}"}}
    """,
    "workflows/talk/workflow.json": json.dumps(MANIFEST | {"name": "talk", "args_schema": {"required": ["how"]}}),
    "workflows/talk/talk": PROGRAM,
    "workflows/unbuilt/workflow.json": json.dumps(MANIFEST | {"name": "unbuilt"}),
    "workflows/py/workflow.json": json.dumps(MANIFEST | {"name": "py", "language": "python", "entrypoint": "main.py"}),
    "workflows/py/main.py": "from .util import HOW\nasync def main(ctx):\n    return await ctx.workflow('talk', HOW)",
    "workflows/py/util.py": "HOW = {'how': 'crash'}",
}


def planted(server):
    server.plant(FILES)
    (server.home / "workflows/talk/talk").chmod(0o700)
    return server.start()


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    with Server(tmp_path_factory.mktemp("definitions"), model) as server:
        yield planted(server)


def start(api, path, **body):
    return api.post(f"/v1/{path}/runs", json=body).json()["run_id"]


def test_a_definition_waits_at_its_checkpoint_through_a_kill_and_then_branches(own, model):
    prompt = model.script(say("notes {{inputs.prompt}}"))
    run_id = start(planted(own).api, "workflows/ship", input={"prompt": prompt})
    suspended = own.api.workflow_events(run_id, "workflow.suspended")[-1]["payload"]
    api, path = own.crash_and_restart().api, f"/v1/workflow-runs/{run_id}"
    run, gate = api.get(path).json(), api.get(f"/v1/checkpoints/{suspended['checkpoint_id']}").json()
    assert (run["status"], run["current_step_id"], run["current_checkpoint_id"]) == (
        "waiting_for_checkpoint",
        "gate",
        gate["id"],
    )
    assert (gate["kind"], gate["call_id"], gate["suspend_payload"]) == ("external_resume", "gate", '{"ask":"ok?"}')
    assert error_of(api.post(f"{path}/resume", json={"payload": {}})) == (400, "invalid_request")
    assert api.post(f"{path}/resume", json={"payload": {"ok": True}}).status_code == 202
    events, run = api.workflow_events(run_id), api.get(path).json()
    assert [each["type"] for each in payloads(events, "workflow.step.started")] == [
        "run",
        "checkpoint",
        "branch",
        "tool",
    ]
    assert types(events).count("workflow.resumed") == 1 and len(model.requests[prompt]) == 1
    assert (run["status"], run["current_step_id"], run["steps"][1]["output_json"]) == ("completed", "", '{"ok":true}')
    assert [(each.name, each.read_text()) for each in own.workspace.iterdir()] == [("N.md", "notes {{inputs.prompt}}")]
    assert error_of(api.post(f"{path}/resume", json={"payload": {}})) == (400, "invalid_request")


def test_a_tool_step_has_the_callers_permissions(server, tenant):
    outside = start(tenant, "workflows/peek", input={"path": str(server.home / "admin.key")})
    assert "outside the workspace" in tenant.outcome(outside)
    assert payloads(tenant.workflow_events(outside), "workflow.failed")[0]["step_id"] == "a"
    assert "inputs.path has no value" in tenant.outcome(start(tenant, "workflows/peek", input={}))
    ruled = {"rules": [{"pattern": "read", "effect": "deny"}]}
    assert "permission rule" in tenant.outcome(start(tenant, "workflows/peek", input={"path": "f"}, permissions=ruled))
    assert tenant.get("/v1/subagents").json() == {"subagents": []}


def test_a_networks_roles_hear_each_other(api, model):
    latest = model.script(summary=say("the plan"))
    assert api.get("/v1/networks/ship").json()["roles"][1] == {"id": "critic", "prompt": "Gaps?"}
    assert api.outcome(start(api, "networks/ship", input={"goal": "lunch"})) is None
    first, second = (each["said"][-1][1] for each in model.summaries[latest])
    assert first.startswith("Plan lunch") and "plan, answered:\nthe plan" in second and "findings" in second


def test_a_recipe_runs_under_the_runs_own_tools(tenant, model):
    assert tenant.get("/v1/recipes/copy/schema").json() == {
        "parameters": {"file": {"type": "string", "description": "Path"}}
    }
    assert tenant.get("/v1/recipes").json()["count"] == 1
    (tenant.workspace / "f").write_text("text")
    prompt = model.script(call("run_recipe", name="copy", args={"file": "f"}), say("ok"))
    (refused,) = results(tenant.play(prompt, allowed_tools=["run_recipe", "read"]))
    assert 'step "save"' in refused["error"] and not (tenant.workspace / "copy").exists()
    (done,) = results(tenant.play(prompt, allowed_tools=["run_recipe", "read", "write"]))
    assert done["steps"] == 2 and done["results"][0]["output"] == (tenant.workspace / "copy").read_text()


def test_mistakes_are_reported_at_the_start(api):
    definitions, scripts = api.get("/v1/workflows").json(), api.get("/v1/script-workflows").json()
    assert [each["name"] for each in definitions["workflows"]] == ["peek", "sh", "ship"]
    assert definitions["problems"] == ['bad.yaml: step "a": there is no tool "reed"']
    assert scripts["problems"] == [
        'unbuilt/workflow.json: main.go is not executable; make it so, or build it as "unbuilt" in that folder'
    ]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("[]", "length >= 1"),
        ("[{id: a, type: nap}]", "nap"),
        ("[{id: a, type: checkpoint, nxt: a}]", "nxt"),
        ("[{id: a, type: checkpoint, next: b}]", "no step"),
        ("[{id: a, type: checkpoint}, {id: a, type: checkpoint}]", "twice"),
        ("[{id: a, type: run, run: {prompt: '{{steps.b.output}}'}}]", "steps.b.output"),
        ("[{id: a, type: run, run: {prompt: {{inputs.x}} }}]", "quote"),
        ("[{id: a, type: checkpoint, checkpoint: {resume_schema: {type: 5}}}]", "resume_schema"),
        ("&a [*a]", "deep"),
        ("[\n\n}", "line 4"),
        ("[&a0 [1, 1], " + "".join(f"&a{n + 1} [*a{n}, *a{n}], " for n in range(40)) + "]", "values"),
    ],
)
def test_each_mistake_is_named(steps, said):
    with pytest.raises(BadFile, match=said):
        load_definition(from_yaml(text_of(f"\ufeffname: x\r\nsteps: {steps}".encode())), ["read"])


@settings(max_examples=30)
@given(st.text("a $`'\"\\\n;()*{}", max_size=12))
def test_a_value_in_a_command_is_never_code(value):
    command = fill_arguments("bash", {"command": """printf '%s|' {{v}} "<{{v}}>" '<{{v}}>'"""}, lambda _: value)[
        "command"
    ]
    assert subprocess.check_output(["bash", "-c", command], text=True) == f"{value}|<{value}>|<{value}>|"


def words_of(*parts):
    return st.lists(st.sampled_from(parts), max_size=4).map("".join)


PARTS = st.one_of(
    st.sampled_from(["{{v}}", "{{ v }}", "a", "\\'", '\\"', "\\\\", "\\$", "\\{{v}}", "${{v}}"]),
    words_of("{{v}}", "a", " ", '"', "\\", "$").map("'{}'".format),
    words_of("{{v}}", "a", " ", "'", '\\"', "\\\\", "\\$", "\\{{v}}", "${{v}}").map('"{}"'.format),
)


@settings(max_examples=60, derandomize=True)
@given(st.lists(PARTS, max_size=4).map("".join), st.text("a $`'\"\\\n;(*", max_size=6))
def test_a_value_arrives_whole_wherever_it_stands_or_is_refused(word, value):
    def printed(command):
        return subprocess.check_output(["bash", "-c", command], text=True)

    template = f"printf '<%s>' .{word}"
    with suppress(WorkflowError):
        command = fill_arguments("bash", {"command": template}, lambda _: value)["command"]
        assert printed(command) == printed(re.sub("{{ ?v ?}}", "V", template)).replace("V", value)


@pytest.mark.parametrize("command", ["echo ${{ v }}", 'echo "${{v}}"', "echo \\{{v}}"])
def test_a_value_never_names_a_variable_or_loses_its_quotes(command):
    with pytest.raises(WorkflowError, match="would change its value"):
        fill_arguments("bash", {"command": command}, lambda _: "HOME")


def test_a_bundles_program_is_replayed_after_a_kill(own, model):
    hold = threading.Event()
    prompts = [model.script(say("one", hold=hold)), model.script(say("two"))]
    run_id = planted(own).api.launch("talk", args={"how": "well", "prompts": prompts})
    own.api.workflow_events(run_id, "workflow.agent.completed")  # The second, so they overlap.
    hold.set()
    own.api.workflow_events(run_id, "workflow.question")
    api = own.crash_and_restart().api
    api.post(f"/v1/workflow-runs/{run_id}/resume", json={"payload": {"Go?": "Continue"}})
    assert api.outcome(run_id) == ["one", "two", "Continue"]
    assert [len(model.requests[each]) for each in prompts] == [1, 1]
    assert types(api.workflow_events(run_id))[1:4] == ["workflow.phase.started", *["workflow.agent.started"] * 2]


def test_a_bundles_program_is_in_the_sandbox_and_its_faults_fail_the_run(server, api):
    assert error_of(api.post("/v1/script-workflows/talk/runs")) == (400, "invalid_request")
    assert "broke the protocol" in api.outcome(api.launch("talk", args={"how": "junk"}))
    assert api.outcome(api.launch("py")) == "the program exited with 3: oops"
    peeked = api.outcome(api.launch("talk", args={"how": "peek", "path": str(server.home / "admin.key")}))
    assert "cat:" in peeked and api.token not in peeked


def test_a_command_that_fails_fails_its_step_unless_its_exit_code_is_read(api):
    assert api.outcome(start(api, "workflows/sh", input={"n": 1})).startswith('step "b": exit code 3')
    assert "more than a plain word" in api.outcome(start(api, "workflows/sh", input={"n": "x[$(touch ran)]"}))
