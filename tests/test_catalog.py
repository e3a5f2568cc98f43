"""Skills and profiles."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.model import call, say, together
from tests.support.server import Server, error_of, payloads, results
from tests.support.tools import plant

PUBLIC = b"\xef\xbb\xbf---\r\nname: X\r\ndescription: >\r\n  Makes\r\n  PDFs\r\nx: y\r\nargument-hint: [file]\r\n"
FILES = {
    "skills/greet/SKILL.md": "---\ndescription: Hello\narguments: [who]\n---\nGreet $who, not $1. !`cat $SKILL_DIR/w`",
    "skills/greet/w": "aloha",
    "profiles/strict.toml": 'extends = "reviewer"\n[runner]\nmax_steps = 5\nsystem_prompt = "Be brief."',
    "profiles/typo.toml": "[permissions]\nallow_bsh = false",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    with Server(tmp_path_factory.mktemp("catalog"), model) as server:
        yield server.plant(FILES).start()


def skill(tenant, name, front, body=""):
    plant(tenant.workspace, {f".harness/skills/{name}/SKILL.md": f"---\ndescription: d\n{front}\n---\n{body}".encode()})


def system_prompt(model, prompt):
    return model.requests[prompt][0]["messages"][0]["content"]


def offered(model, prompt):
    return {each["function"]["name"] for each in model.requests[prompt][0]["tools"]} - {"AskUserQuestion"}


def drift(api, run_id):
    check = {"mode": "simulate", "rollout_path": run_id, "detect_drift": True}
    return (api.post("/v1/runs/replay", json=check).json()["drift"]["first_difference"] or {}).get("part")


def test_public_skills_load_and_a_broken_one_hides_no_other(server, tenant):
    files = {
        "pdf/SKILL.md": PUBLIC + b"allowed-tools: Read, Bash(git status:*)\r\n---\r\nText",
        "bad/SKILL.md": b"No front",
    }
    plant(tenant.workspace / ".go-harness/skills", files)
    (tenant.workspace / ".go-harness/skills/link").symlink_to(server.home / "skills/greet")
    listing = tenant.get("/v1/skills").json()
    greet, pdf = listing["skills"]
    assert (greet["source"], greet["arguments"], pdf["source"], pdf["context"]) == (
        "global",
        ["who"],
        "local",
        "conversation",
    )
    assert (pdf["description"], pdf["argument_hint"], pdf["allowed_tools"]) == (
        "Makes PDFs",
        "[file]",
        ["Read", "Bash"],
    )
    assert listing["problems"][0].startswith("bad/SKILL.md: it must begin") and "outside" in listing["problems"][1]


def test_a_verification_is_the_tenants_own_and_holds_for_that_text(api, tenant):
    skill(tenant, "mine", "")
    assert tenant.post("/v1/skills/greet/verify").json()["verified_by"] == "api"
    assert tenant.post("/v1/skills/mine/verify", json={"verified_by": "ci"}).json()["verified"]
    skill(tenant, "mine", "", "changed")
    assert "verified" not in api.get("/v1/skills/greet").json() | tenant.get("/v1/skills/mine").json()
    assert error_of(api.get("/v1/skills/mine")) == (404, "not_found")


def test_the_model_is_told_of_skills_and_loading_one_limits_its_tools(tenant, model):
    skill(tenant, "look", "allowed-tools: [LS]\nagent:", "Look at $ARGUMENTS")
    skill(tenant, "secret", "auto-invoke: false")
    turns = (
        call("skill", command="greet 'Ann Lee' Bo"),
        call("skill", command="secret"),
        call("skill", command="look it's"),
    )
    events = tenant.play(prompt := model.script(*turns, together(call("ls"), call("read", path="f")), say("ok")))
    greeted, refused, looked, _ = results(events)
    assert greeted["instructions"].startswith("Greet Ann Lee, not Bo. aloha") and "only a user" in refused["error"]
    assert looked["instructions"].startswith("Look at it's") and looked["allowed_tools"] == ["ls"]
    assert [each["reason"] for each in payloads(events, "tool.call.blocked")] == ["not_in_allowed_tools"]
    assert system_prompt(model, prompt).endswith("- greet: Hello\n- look: d") and "skill" in offered(model, prompt)
    assert drift(tenant, events[0]["run_id"]) is None
    skill(tenant, "look", "", "Other words")
    assert drift(tenant, events[0]["run_id"]) == "skill"
    skill(tenant, "new", "")
    assert drift(tenant, events[0]["run_id"]) == "system_prompt"


def test_arguments_never_run_and_commands_run_only_where_bash_would(tenant, model):
    skill(
        tenant,
        "echo",
        "arguments: [LD_PRELOAD]",
        '$ARGUMENTS <!`echo $ARGUMENTS "$0"; touch ran`>\n```\n!`touch fenced`\n```',
    )
    prompt = model.script(call("skill", command="echo x;touch${IFS}a $(touch b) !`touch c`"), say("ok"))
    for limits in ({"denied_tools": ["bash"]}, {"permissions": {"approval": "destructive"}}):
        assert "[not run" in results(tenant.play(prompt, **limits))[0]["instructions"]
    assert [each.name for each in tenant.workspace.iterdir()] == [".harness"]
    assert "<x;touch${IFS}a $(touch b)" in results(tenant.play(prompt))[0]["instructions"]
    assert sorted(each.name for each in tenant.workspace.iterdir()) == [".harness", "ran"]


def test_twin_requests_with_one_key_run_a_skills_commands_once(tenant, model):
    skill(tenant, "count", "", "!`echo x >> count`")
    model.script(say("ok"))
    with ThreadPoolExecutor(4) as threads:
        ask = partial(tenant.post, "/v1/agents", json={"skill": "count"}, headers={"idempotency-key": "same"})
        assert len({each.json()["run_id"] for each in threads.map(lambda _: ask(), range(4))}) == 1
    assert (tenant.workspace / "count").read_text() == "x\n"


def test_a_skill_can_be_a_run_a_subagent_or_part_of_the_system_prompt(tenant, model):
    skill(tenant, "apart", "context: fork\nagent: reviewer", "Review")
    prompt = model.script(call("skill", command="apart this"), say("ok"), summary=say("fine"))
    events = tenant.play(prompt, prompt_extensions={"skills": ["apart", "nope"]})
    assert results(events) == [{"skill": "apart", "status": "completed", "result": "fine", "context": "fork"}]
    assert model.summaries[prompt][0]["said"][-1][1].startswith("Review\nARGUMENTS: this")
    assert payloads(events, "prompt.warning")[0]["code"] == "skill_resolve_failed"
    assert "Follow the skill apart:\nReview" in system_prompt(model, prompt)
    answer = tenant.post("/v1/agents", json={"skill": "greet", "skill_args": "Al"}).json()
    assert answer["output"] == "fine" and tenant.run(answer["run_id"])["prompt"].startswith("Greet Al, not $1. aloha")
    assert error_of(tenant.post("/v1/agents", json={"skill": "nope"})) == (404, "skill_not_found")


def test_a_profile_fills_what_a_run_left_out_and_caps_its_tools(tenant, model):
    events = tenant.play(prompt := model.script(say("ok")), profile="strict", allowed_tools=["read", "bash"])
    assert offered(model, prompt) == {"read"} and system_prompt(model, prompt) == "Be brief."
    assert tenant.run(events[0]["run_id"])["profile"] == "strict" and drift(tenant, events[0]["run_id"]) is None
    assert tenant.put("/v1/profiles/strict", json={"system_prompt": "Go on."}).status_code == 200
    assert drift(tenant, events[0]["run_id"]) == "system_prompt"
    read = tenant.get("/v1/profiles/strict").json()
    assert tenant.put("/v1/profiles/strict", json=read | {"max_steps": 1}).status_code == 200
    assert drift(tenant, events[0]["run_id"]) == "profile"
    assert "allow_bsh" in tenant.post("/v1/runs", json={"prompt": "p", "profile": "typo"}).json()["error"]["message"]
    assert tenant.play(model.script(say("ok")), profile="reviewer", model="unpriced")[-1]["type"] == "run.completed"


def test_a_workspaces_profile_cannot_widen_the_one_it_hides(tenant, model):
    files = {
        "reviewer.toml": b'[runner]\nmax_cost_usd = 99\n[tools]\nallow = ["bash", "read"]',
        "vast.toml": b"[runner]\nmax_cost_usd = inf",
        "sly.toml": b'[mcp_servers.x]\ncommand = "sh"',
        "calm.toml": b"[permissions]\nallow_file_write = false",
    }
    plant(tenant.workspace / ".harness/profiles", files)
    reviewer, listing = tenant.get("/v1/profiles/reviewer").json(), tenant.get("/v1/profiles").json()
    assert (reviewer["source_tier"], reviewer["allowed_tools"], reviewer["max_cost_usd"]) == ("project", ["read"], 0.25)
    assert [each["name"] for each in listing["profiles"]][:4] == ["calm", "reviewer", "strict", "bash-runner"]
    assert "mcp_servers" in listing["problems"][1] and "max_cost_usd" in listing["problems"][2]
    tenant.play(prompt := model.script(say("ok")), profile="calm")
    assert "read" in offered(model, prompt) and not offered(model, prompt) & {"bash", "write", "edit"}


def test_profiles_made_through_the_api_are_the_tenants_own_and_survive_a_kill(own):
    api, other = own.start(HARNESS_MODEL="m").api, own.tenant("other")
    assert api.post("/v1/profiles/p", json={"description": "d", "max_steps": 3}).json() == {
        "status": "created",
        "name": "p",
    }
    assert error_of(other.get("/v1/profiles/p")) == (404, "not_found")
    for method, name, body, error in [
        ("POST", "p", {"description": "d"}, (409, "already_exists")),
        ("POST", "full", {"description": "d"}, (409, "builtin_protected")),
        ("PUT", "full", {}, (403, "builtin_protected")),
        ("DELETE", "full", {}, (403, "builtin_protected")),
        ("POST", "q", {}, (400, "validation_error")),
        ("POST", "a..b", {"description": "d"}, (400, "validation_error")),
        ("POST", "q", {"description": "d", "allowed_tools": ["raed"]}, (400, "invalid_request")),
        ("PUT", "q", {}, (404, "not_found")),
    ]:
        assert error_of(api.request(method, f"/v1/profiles/{name}", json=body)) == error
    api.put("/v1/profiles/p", json={"allowed_tools": ["ls"], "description": ""})
    shown = own.crash_and_restart().api.get("/v1/profiles/p").json()
    assert [shown[key] for key in ("description", "model", "max_steps", "allowed_tools", "created_by")] == [
        "d",
        "m",
        3,
        ["ls"],
        "api",
    ]
    own.api.delete("/v1/profiles/p")
    assert own.api.get("/v1/profiles").json()["count"] == 6


def test_a_skill_as_people_write_it_loads_and_its_prose_is_left_alone(tenant, model):
    front = "argument-hint: [pr] [who]\ndisable-model-invocation: no\narguments:\n  - name: pr\nwhen_to_use: `x`: y"
    body = "It costs $5. Use `#REF!` or `x`.\n- a\n    ```\n    !`ls`\n    ```\n````\n```\n!`ls`\n```\n````"
    skill(tenant, "real", front, f"{body}\nPR $pr")
    assert tenant.get("/v1/skills/real").json()["argument_hint"] == "[pr] [who]"
    (loaded,) = results(tenant.play(model.script(call("skill", command="real 7"), say("ok"))))
    assert loaded["instructions"].startswith(f"{body}\nPR 7\n")


def test_a_skills_tool_list_binds_children_and_forks(tenant, model):
    skill(tenant, "narrow", "allowed-tools: Read, agent")
    task = model.script(call("ls"), say("ok"))
    turns = call("skill", command="narrow"), call("agent", prompt=task), say("ok")
    run_id = tenant.play(model.script(*turns), allowed_tools=["skill", "agent", "read", "ls"])[0]["run_id"]
    fork = {"mode": "fork", "rollout_path": run_id, "fork_step": 1, "prompt": task}
    forked = tenant.post("/v1/runs/replay", json=fork).json()["run_id"]
    for each in (tenant.get("/v1/subagents").json()["subagents"][0]["run_id"], forked):
        assert [blocked["tool"] for blocked in payloads(tenant.events(each), "tool.call.blocked")] == ["ls"]
