"""The fields that shape a run's prompt and bound its tools, and what the operator grants a tenant."""

import threading

import pytest

from harness.agent.permission_rules import effect_of
from harness.agent.prompt import BASE, BEHAVIORS, INTENTS, PROFILES, TALENTS
from harness.events.spec import PermissionRule
from harness.tools.files import ReadArgs
from harness.tools.patching import PatchArgs
from harness.tools.shell import BashArgs
from tests.support.model import call, say, together
from tests.support.server import error_of, payloads, results, types


def system_of(request):
    return request["messages"][0]["content"]


def test_the_system_prompt_is_composed_in_order(tenant, model):
    (tenant.workspace / "AGENTS.md").write_text("Use tabs.\r\n", "utf-8-sig")
    extensions = {"behaviors": ["safe"], "talents": ["ui"], "custom": "Sign off."}
    fields = {"agent_intent": "code_review", "prompt_profile": "deepseek", "task_context": "Ticket 7."}
    events = tenant.play(prompt := model.script(say("ok")), prompt_extensions=extensions, **fields)
    parts = [
        BASE,
        INTENTS["code_review"],
        PROFILES["deepseek"],
        ":\nUse tabs.\n",
        "Ticket 7.",
        BEHAVIORS["safe"],
        TALENTS["ui"],
    ]
    places = [system_of(model.requests[prompt][0]).index(part) for part in [*parts, "Sign off."]]
    assert places == sorted(places)
    resolved = {"intent": "code_review", "model_profile": "deepseek", "applied_talents": ["ui"], "applied_skills": None}
    assert payloads(events, "prompt.resolved")[0].items() >= resolved.items()


def test_an_agents_file_that_links_out_of_the_workspace_is_not_read(server, tenant, model):
    (tenant.workspace / "AGENTS.md").symlink_to(server.home / "admin.key")
    events = tenant.play(prompt := model.script(say("ok")))
    assert payloads(events, "prompt.warning")[0]["code"] == "agents_md_unread"
    assert system_of(model.requests[prompt][0]) == BASE


def test_a_handoff_is_echoed_and_the_primary_model_is_called(api, model):
    handoff = {"parent_run_id": "run_1", "messages": [{"index": 0, "role": "user", "content": "background"}]}
    prompt = model.script(say("ok"))
    events = api.play(prompt, parent_context_handoff=handoff, model="named", role_models={"primary": "called"})
    run, request = api.run(events[0]["run_id"]), model.requests[prompt][0]
    assert (run["parent_context_handoff"], run["model"], request["model"]) == (handoff, "named", "called")
    assert INTENTS["subagent"] in system_of(request) and "background" not in str(request["said"])


def test_a_dynamic_rule_holds_while_its_tool_was_the_last_called(api, model):
    trigger = {"tool_names": ["ls"]}
    rules = [
        {"id": "a", "trigger": trigger, "content": "RULE A"},
        {"id": "b", "trigger": trigger, "content": "RULE B", "fire_once": True},
    ]
    prompt = model.script(call("ls", path="1"), call("read", path="2"), call("ls", path="3"), say("done"))
    events = api.play(prompt, dynamic_rules=[*rules, {"id": "", "trigger": trigger, "content": "RULE C"}])
    assert [system_of(each).removeprefix(BASE).split()[1::2] for each in model.requests[prompt]] == [
        [],
        ["A", "B"],
        [],
        ["A"],
    ]
    assert [(each["step"], each["rule_id"]) for each in payloads(events, "rule.injected")] == [
        (2, "a"),
        (2, "b"),
        (4, "a"),
    ]


def test_denied_tools_and_rules_block_or_hold_calls(tenant, model):
    script = model.script(
        together(
            call("ls"),
            call("write", file_path="./secrets/../secrets/a", content=""),
            call("web_fetch", url="http://x.test"),
        ),
        call("write", path="notes.md", content=""),
        say("done"),
    )
    rules = [{"pattern": "write(secrets/*)", "effect": "deny"}]
    run_id = tenant.start(
        script, denied_tools=["ls"], rules=rules, permissions={"rules": [{"pattern": "write", "effect": "ask"}]}
    )
    events = tenant.wait_for(run_id, "tool.approval_required")
    reasons = [each["reason"] for each in payloads(events, "tool.call.blocked")]
    assert reasons == ["tool_denied_for_run", "permission_rule_denied", "tool_needs_network"]
    assert not {"ls", "web_fetch"} & {tool["function"]["name"] for tool in model.requests[script][0]["tools"]}
    assert not list(tenant.workspace.iterdir())


@pytest.mark.parametrize(
    ("tool", "args", "effect"),
    [
        ("bash", BashArgs("git  status 2>&1"), "allow"),
        ("bash", BashArgs("git"), "allow"),
        ("bash", BashArgs("git push origin"), "ask"),
        ("bash", BashArgs("git status; rm x"), "deny"),
        ("bash", BashArgs("git log $(rm x)"), "deny"),
        ("bash", BashArgs("git log | git apply"), "ask"),
        ("bash", BashArgs("for f in a b; do git add $f; done"), "allow"),
        ("bash", BashArgs("if git diff; then A=1 /usr/bin/git push; fi"), "deny"),
        ("read", ReadArgs("a.txt"), "allow"),
        ("read", ReadArgs(".env"), "deny"),
        ("read", ReadArgs("deep/down/.env"), "deny"),
        ("read", ReadArgs("link"), "deny"),
        ("read", ReadArgs("public/.env"), "allow"),
        ("apply_patch", PatchArgs("*** Add File: a\n+x\n*** Delete File: sub/.env"), "deny"),
    ],
)
def test_the_most_specific_rule_wins_for_each_part_of_a_call(root, tool, args, effect):
    (root / "link").symlink_to(".env")
    rules = {"bash": "deny", "Bash(git *)": "allow", "bash(git push*)": "ask", "bash(* | git apply)": "ask"}
    rules |= {"*(**/.env)": "deny", "read(public/.env)": "allow"}
    assert effect_of([PermissionRule(*rule) for rule in rules.items()], tool, args, str(root)) == effect


def test_the_operator_grants_a_tenant_a_workspace_a_sandbox_and_network(own, model, tmp_path):
    (folder := tmp_path / "acme").mkdir()
    own.configure(f"[tenants.acme]\nworkspace = '{folder}'\nsandbox = 'local'\nnetwork = true").start()
    acme, wide = own.tenant("acme"), {"sandbox": "local", "network": True}
    events = acme.play(model.script(call("write", path="here", content=""), say("ok")))
    assert (folder / "here").exists() and acme.run(events[0]["run_id"])["permissions"]["sandbox"] == "workspace"
    asks = [(acme, {"permissions": wide}), (acme, {"permissions": {"sandbox": "unrestricted"}})]
    asks += [(acme, {"extra_dirs": ["/nowhere"]}), (own.tenant("other"), {"permissions": wide})]
    statuses = [
        api.post("/v1/runs", json={"prompt": "hi", "provider_name": "none"} | fields).status_code
        for api, fields in asks
    ]
    assert statuses == [202, 403, 403, 403]
    assert "server's state" in own.api.post("/v1/runs", json={"prompt": "hi", "extra_dirs": [str(own.user_home)]}).text


def test_a_monthly_cap_stops_a_tenants_runs_and_survives_a_restart(own, model):
    own.configure("[tenants.acme]\nmonthly_spend_usd = 0.00015").start()
    acme = own.tenant("acme")
    assert "needs a price" in acme.post("/v1/runs", json={"prompt": "hi", "model": "unlisted"}).text
    prompt = model.script(call("ls", path="a"), call("ls", path="b"), say("never"))
    assert acme.post("/v1/summarize", json={"messages": [{"content": "a"}]}).status_code == 200
    assert acme.play(prompt)[-1]["payload"]["reason"] == "spend_cap_reached" and len(model.requests[prompt]) == 2

    acme = own.crash_and_restart().client(acme.token)
    assert error_of(acme.post("/v1/runs", json={"prompt": "hi"})) == (402, "spend_cap_reached")
    assert error_of(acme.post("/v1/summarize", json={"messages": [{"content": "a"}]})) == (402, "spend_cap_reached")
    assert own.api.play(model.script(say("ok")))[-1]["type"] == "run.completed"


def test_runs_over_the_cap_are_queued_durably_and_tenants_take_turns(own, model):
    own.start(HARNESS_MAX_CONCURRENT_RUNS=1)
    waiting = own.api.start(model.script(call("ls")), permissions={"approval": "all"})
    own.api.wait_for(waiting, "tool.approval_required")
    own.api.wait_for(own.api.start(model.script(say("a", "b", hold=threading.Event()))), "assistant.message.delta")
    red, blue = own.tenant("red"), own.tenant("blue")
    queued = [(api.token, api.start(prompt := model.script(say("ok"))), prompt) for api in (red, red, red, blue, blue)]
    assert {own.client(token).run(run_id)["status"] for token, run_id, _ in queued} == {"queued"}
    dropped = red.start(model.script(say("never")))
    red.post(f"/v1/runs/{dropped}/cancel")
    assert types(red.events(dropped)) == ["run.started", "run.cancelled"]

    own.crash_and_restart()
    assert {own.client(token).events(run_id)[-1]["type"] for token, run_id, _ in queued} == {"run.completed"}
    prompts = [prompt for _, _, prompt in queued]
    assert [prompts.index(prompt) for prompt in model.requests if prompt in prompts] == [0, 3, 1, 4, 2]


def test_storage_grows_linearly_with_steps(own, model):
    def bytes_after(steps):
        script = model.script(*(call("read", path=f"missing{n}") for n in range(steps)), say("done"))
        assert len(results(own.start().api.play(script, max_steps=1000))) == steps
        own.stop()
        return (own.home / "harness.db").stat().st_size

    empty, short, both = bytes_after(0), bytes_after(60), bytes_after(240)
    assert both - short < 4.5 * (short - empty)


@pytest.mark.parametrize(
    "command", ["for f in a; do rm $f; done", "if true; then rm a; fi", "A=1 sudo /bin/rm a", "ls | xargs rm"]
)
def test_a_denied_command_is_found_inside_ordinary_shell(command):
    assert effect_of([PermissionRule("bash(rm *)", "deny")], "bash", BashArgs(command), "/") == "deny"


def test_a_tenant_can_be_held_below_the_servers_default(own):
    acme = own.configure("[tenants.acme]\nsandbox = 'workspace'").start(HARNESS_SANDBOX="unrestricted").tenant("acme")
    assert (
        acme.run(acme.start("hi", provider_name="none"))["permissions"].items()
        >= {"sandbox": "workspace", "network": False}.items()
    )
    assert acme.post("/v1/runs", json={"prompt": "hi", "permissions": {"network": True}}).status_code == 403
