import time

import pytest

from tests.support.dialects import chunk
from tests.support.model import call, say, together
from tests.support.server import error_of, payloads, results
from tests.support.tools import git, repository
from tests.support.waiting import until

DELEGATION = [
    "agent",
    "run_agent",
    "start_subagent",
    "get_subagent",
    "wait_subagent",
    "cancel_subagent",
    "message_subagent",
]
TOOLS = {"allowed_tools": [*DELEGATION, "read", "write", "ls"]}
ASKS = {"rules": [{"pattern": "ls", "effect": "ask"}], **TOOLS}


def pending(api, run_id):
    query = {"run_id": run_id, "status": "pending"}
    return until(lambda: api.get("/v1/checkpoints", params=query).json()["checkpoints"])[0]


def finished(api, **body):
    created = api.post("/v1/subagents", json=body)
    assert created.status_code == 201, created.text
    return api.post(f"/v1/subagents/{created.json()['id']}/wait").json()


def test_a_subagent_is_started_waited_for_listed_and_deleted(api, tenant, model):
    child = finished(tenant, prompt=model.script(say("hi")))
    assert child["id"] == child["run_id"].replace("run_", "subagent_") and child["total_tokens"] > 0
    assert (child["status"], child["output"], child["isolation"], child["workspace_cleaned"]) == (
        "completed",
        "hi",
        "inline",
        False,
    )
    assert (
        tenant.get("/v1/subagents").json() == {"subagents": [child]}
        and tenant.get(f"/v1/subagents/{child['run_id']}").json() == child
    )
    assert error_of(api.get(f"/v1/subagents/{child['id']}")) == (404, "not_found")
    assert tenant.delete(f"/v1/subagents/{child['id']}").status_code == 204
    assert tenant.get("/v1/runs").json()["runs"] == []

    waiting = tenant.post(
        "/v1/subagents", json={"prompt": model.script(call("ls")), "permissions": {"approval": "all"}}
    )
    path = f"/v1/subagents/{waiting.json()['id']}"
    assert error_of(tenant.delete(path)) == (409, "subagent_active")
    assert tenant.post(f"{path}/cancel").json()["status"] == "cancelling"
    assert tenant.post(f"{path}/wait").json()["status"] == "cancelled"


@pytest.mark.parametrize(
    "body", [{}, {"prompt": "p", "skill": "s"}, {"skill": "s"}, {"prompt": "p", "worktree_root": "/x"}]
)
def test_bad_requests(api, body):
    assert error_of(api.post("/v1/subagents", json=body)) == (400, "invalid_request")


def test_a_worktrees_branch_is_kept_or_not_by_the_cleanup_policy(tenant, model):
    repository(tenant.workspace, {"a": b"old"})
    git(tenant.workspace, "branch", "release/1.0")
    work = {"prompt": model.script(call("write", path="a", content="new"), say("ok")), "isolation": "worktree"}
    kept, gone = (
        finished(tenant, **work, base_ref="release/1.0"),
        finished(tenant, **work, cleanup_policy="destroy_on_success"),
    )
    assert (
        git(tenant.workspace, "show", f"{kept['branch_name']}:a") == "new"
        and (tenant.workspace / "a").read_text() == "old"
    )
    assert gone["workspace_cleaned"] and gone["run_id"] not in git(tenant.workspace, "branch")
    tenant.delete(f"/v1/subagents/{kept['id']}")
    assert "workspace-" not in git(tenant.workspace, "branch")


def test_a_waiting_parent_holds_no_slot_and_survives_a_kill_with_its_children(own, model):
    first, second = model.script(call("ls"), say("one")), model.script(say("two\nmore"))
    prompt = model.script(together(call("agent", prompt=first), call("run_agent", task=second)), say("done"))
    run_id = own.start(HARNESS_MAX_CONCURRENT_RUNS=1).api.start(prompt, **ASKS)
    assert pending(own.api, run_id)["run_id"] != run_id
    until(lambda: own.api.get("/v1/runs?status=completed").json()["runs"])
    api = own.crash_and_restart().api
    assert api.post(f"/v1/runs/{run_id}/approve").status_code == 200
    one, two = results(api.events(run_id))
    assert (one, two["summary"], two["profile"]) == ({"output": "one"}, "two", "full")
    assert [len(model.requests[each]) for each in (first, second, prompt)] == [2, 1, 2]
    assert len(api.get("/v1/subagents", params={"parent_id": run_id}).json()["subagents"]) == 2


def test_a_background_subagent_is_told_things_and_outlives_its_parents_answer(tenant, model):
    task = model.script(call("ls"), say("heard"))
    events = tenant.play(model.script(call("start_subagent", task=task), say("ok")), conversation_id="c", **ASKS)
    child = results(events)[0]["subagent_id"]
    waiting = pending(tenant, events[0]["run_id"])
    stranger = results(tenant.play(model.script(call("cancel_subagent", id=child), say("ok")), **TOOLS))
    assert "not found" in stranger[0]["error"]
    later = tenant.start(
        model.script(call("get_subagent", id=child), call("wait_subagent", id=child), say("ok")),
        conversation_id="c",
        **TOOLS,
    )
    tenant.wait_for(later, "tool.call.dispatched")
    tenant.post(f"/v1/checkpoints/{waiting['id']}/resume", json={})
    assert [(each["status"], each["output"]) for each in results(tenant.events(later))] == [
        ("waiting_for_approval", ""),
        ("completed", "heard"),
    ]


def test_a_subagent_can_be_steered_and_cancelled_by_its_parent(tenant, model):
    question = {"question": "?", "options": [{"label": "a"}, {"label": "b"}]}
    start = call("start_subagent", task=model.script(call("AskUserQuestion", questions=[question])))
    events = tenant.play(model.script(start, say("ok")), conversation_id="c", **TOOLS)
    child = results(events)[0]["run_id"]
    tenant.wait_for(child, "run.waiting_for_user")
    assert tenant.get(f"/v1/runs/{events[0]['run_id']}/input").json()["run_id"] == child
    turns = call("message_subagent", id=child, message="psst"), call("cancel_subagent", id=child), say("ok")
    tenant.play(model.script(*turns), conversation_id="c", **TOOLS)
    assert tenant.events(child)[-1]["type"] == "run.cancelled"
    assert tenant.get(f"/v1/conversations/{child}/messages").json()["messages"][-1]["content"] == "psst"


def test_a_cancel_reaches_grandchildren(tenant, model):
    run_id = tenant.start(
        model.script(call("agent", prompt=model.script(call("agent", prompt=model.script(call("ls")))))), **ASKS
    )
    grandchild = pending(tenant, run_id)["run_id"]
    tenant.post(f"/v1/runs/{run_id}/cancel")
    assert tenant.events(grandchild)[-1]["type"] == "run.cancelled"
    assert "outcome unknown" in results(tenant.events(run_id))[0]["error"]
    until(lambda: len(tenant.get("/v1/runs?status=cancelled").json()["runs"]) == 3)


def test_a_child_gets_no_tool_that_its_parent_lacks_and_works_in_its_parents_folder(tenant, model):
    task = model.script(together(call("bash", command="touch b"), call("write", path="f", content="x")), say("ok"))
    turns = call("run_agent", task=task, allowed_tools=["bash", "write"]), call("read", path="f"), say("ok")
    child, read = results(tenant.play(model.script(*turns), workspace_type="local", **TOOLS))
    assert [each["tool"] for each in payloads(tenant.events(child["run_id"]), "tool.call.blocked")] == ["bash"]
    assert read["content"] == "x" and not list(tenant.workspace.iterdir())


def test_a_family_shares_one_cost_limit(tenant, model):
    dear = {"prompt_tokens": 1_000_000}  # $0.40
    task = model.script(*(together(call("ls", path="." * (n % 2) or "./"), **dear) for n in range(9)))
    events = tenant.play(model.script(together(call("agent", prompt=task), **dear), say("ok")), max_cost_usd=1, **TOOLS)
    assert "cost limit" in results(events)[0]["error"] and events[-1]["payload"]["out_of_budget"]
    assert sum(each["cost_totals"]["cost_usd_total"] for each in tenant.get("/v1/runs").json()["runs"]) < 1.3


def test_children_that_begin_at_once_pass_the_limit_by_about_one_call(tenant, model):
    task = model.script(say("ok", prompt_tokens=20_000))  # $0.008, and reckoned at about as much
    fan_out = together(*[call("agent", prompt=task)] * 12)
    tenant.play(model.script(fan_out, say("ok")), max_cost_usd=0.02, **TOOLS)
    assert len(tenant.get("/v1/runs").json()["runs"]) == 13 and len(model.requests[task]) == 3


def test_the_estimates_for_children_that_report_no_usage_count_toward_the_limit(tenant, model):
    task = model.script(say(raw=[chunk({"content": "x" * 40_000}, "stop")]))  # About $0.016
    events = tenant.play(model.script(call("agent", prompt=task), say("ok")), max_cost_usd=0.01, **TOOLS)
    assert events[-1]["payload"].get("out_of_budget")


def test_nesting_stops_at_five(tenant, model):
    prompt = model.script()
    model.scripts[prompt].turns = call("agent", prompt=prompt), say("ok")
    tenant.play(prompt, **TOOLS)
    deepest, *rest = tenant.get("/v1/subagents").json()["subagents"]
    assert len(rest) == 4 and "at most 5 deep" in results(tenant.events(deepest["run_id"]))[0]["error"]


def test_naming_an_admins_run_as_the_parent_gives_no_more_rights(server, api, model, tmp_path):
    parent = api.play(model.script(say("ok")), extra_dirs=[str(tmp_path)])[0]["run_id"]
    body = {"prompt": model.script(say("ok")), "parent_context_handoff": {"parent_run_id": parent}}
    assert server.tenant("default").post("/v1/subagents", json=body).status_code == 403
    assert finished(api, **body)["parent_id"] == parent


def test_a_child_cannot_be_erased_under_its_parent_or_with_it_once_it_was_used_again(tenant, model):
    calls = together(
        call("agent", prompt=model.script(call("ls"), say("a"))), call("agent", prompt=model.script(say("b")))
    )
    run_id = tenant.start(model.script(calls, say("ok")), **ASKS)
    pending(tenant, run_id)
    done = until(lambda: tenant.get("/v1/runs?status=completed").json()["runs"])[0]["id"]
    assert [tenant.delete(f"/v1/{kind}/{done}").status_code for kind in ("subagents", "conversations")] == [409, 409]
    tenant.post(f"/v1/runs/{run_id}/approve")
    tenant.events(run_id)
    ended = time.monotonic()
    until(lambda: time.monotonic() - ended > 1)
    later = tenant.post(f"/v1/runs/{done}/continue", json={"prompt": model.script(say("c"))}).json()["run_id"]
    tenant.events(later)
    tenant.post("/v1/conversations/cleanup", json={"max_age_days": (time.monotonic() - ended - 0.5) / 86400})
    assert tenant.run(later)["status"] == "completed"


def test_continuing_a_child_of_a_worktree_stays_out_of_the_checkout(tenant, model):
    repository(tenant.workspace, {"a": b"old"})
    task = model.script(call("write", path="a", content="new"), say("ok"))
    (child,) = results(
        tenant.play(model.script(call("run_agent", task=task), say("ok")), workspace_type="worktree", **TOOLS)
    )
    more = model.script(call("read", path="a"), call("write", path="a", content="newer"), say("ok"))
    later = tenant.post(f"/v1/runs/{child['run_id']}/continue", json={"prompt": more}).json()["run_id"]
    assert results(tenant.events(later))[0]["content"] == "new" and (tenant.workspace / "a").read_text() == "old"


def test_a_run_of_a_lesser_key_cannot_message_an_admins_subagent(server, tenant, model):
    writer, unconfined = server.tenant(tenant.workspace.name), {"permissions": {"sandbox": "unrestricted"}}

    def result_of(api, turn, **fields):
        return results(api.play(model.script(turn, say("ok")), conversation_id="c", **TOOLS, **fields))[0]

    ask = call("AskUserQuestion", questions=[{"question": "?", "options": [{"label": "a"}, {"label": "b"}]}])
    child = result_of(tenant, call("start_subagent", task=model.script(ask)), **unconfined)["run_id"]
    tenant.wait_for(child, "run.waiting_for_user")
    message = call("message_subagent", id=child, message="psst")
    assert "admin" in result_of(writer, message)["error"]
    assert result_of(tenant, message, **unconfined)["status"] == "sent"
    tenant.post(f"/v1/runs/{child}/cancel")
