import json
import threading
import uuid
from contextlib import contextmanager
from itertools import islice
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.model import call, say, together
from tests.support.server import error_of, lines_of, read_until, types


def messages(api, conversation, **query):
    return api.get(f"/v1/conversations/{conversation}/messages", params=query).json()["messages"]


def found(api, text, **query):
    return api.get("/v1/conversations/search", params={"q": text} | query).json()["results"]


@contextmanager
def following(api, path, after=None, **query):
    with api.stream("GET", path, params=query, headers={"last-event-id": str(after)} if after else {}) as response:
        yield (json.loads(line[6:]) for line in lines_of(response) if line.startswith(b"data: "))


def test_a_conversation_is_listed_read_and_exported_with_all_its_runs(tenant, model):
    first = model.script(call("ls"), say("one"))
    ids = [tenant.play(prompt, conversation_id="c")[0]["run_id"] for prompt in (first, model.script(say("")))]
    tenant.play("Fix the build. Then rest.", provider_name="none")
    tenant.play("x" * 100, provider_name="none")

    long, short, listed = tenant.get("/v1/conversations/").json()["conversations"]
    assert (long["title"], short["title"], listed["title"]) == ("x" * 80 + "…", "Fix the build.", first)
    assert listed.items() >= {"id": "c", "message_count": 5, "prompt_tokens": 500, "completion_tokens": 100}.items()
    assert listed["cost_usd"] == pytest.approx(sum(tenant.run(each)["cost_totals"]["cost_usd_total"] for each in ids))
    for query, count in [({"limit": 1, "offset": 2}, 1), ({"limit": "x"}, 3), ({"workspace": "/elsewhere"}, 0)]:
        assert len(tenant.get("/v1/conversations", params=query).json()["conversations"]) == count

    said = messages(tenant, "c")
    assert [each["role"] for each in said] == ["user", "assistant", "tool", "assistant", "user"]
    assert said[1] == {"role": "assistant", "tool_calls": [{"id": "c00", "name": "ls", "arguments": "{}"}]}
    exported = tenant.get("/v1/conversations/c/export")
    assert exported.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line) for line in exported.text.splitlines()] == said
    assert [run["id"] for run in tenant.get("/v1/conversations/c/runs").json()["runs"]] == ids[::-1]
    assert tenant.get("/v1/conversations/none/runs").json() == {"runs": []}


def test_another_tenants_conversation_does_not_exist(api, tenant, model):
    conversation = tenant.play(prompt := model.script(say("ok")))[0]["run_id"]
    for method, end in [
        ("GET", "messages"),
        ("GET", "export"),
        ("GET", "events"),
        ("POST", "fork"),
        ("POST", "compact"),
    ]:
        assert error_of(api.request(method, f"/v1/conversations/{conversation}/{end}", json={})) == (404, "not_found")
    assert api.delete(f"/v1/conversations/{conversation}").json() == {"deleted": True}
    assert not found(api, prompt) and conversation not in api.get("/v1/conversations").text
    assert found(tenant, prompt) and len(messages(tenant, conversation)) == 2


@pytest.mark.parametrize("name", ["a/b c%41?é", "search", "cleanup", ".."])
def test_any_id_can_be_addressed(tenant, name):
    tenant.play("hi", conversation_id=name, provider_name="none")
    path = "".join(f"%{byte:02x}" for byte in name.encode()) if name.isascii() else quote(name, safe="")
    assert messages(tenant, path) == [{"role": "user", "content": "hi"}]
    tenant.delete(f"/v1/conversations/{name if name.isalpha() else path}")
    assert tenant.get("/v1/conversations").json() == {"conversations": []}


def test_search_is_ranked_and_its_snippets_are_safe_html(tenant, model):
    (tenant.workspace / "f").write_text("first line\nzebra crossing")
    tenant.play(
        model.script(call("read", path="f"), say("<img src=x> Café \x02 otter & " + "filler " * 50)),
        conversation_id="a",
    )
    tenant.play("otter otter otter", conversation_id="b", provider_name="none")
    best, other = found(tenant, "OTTER")
    assert (best["conversation_id"], best["role"], other["conversation_id"]) == ("b", "user", "a")
    assert other["snippet"].startswith("&lt;img src=x&gt; Café   <b>otter</b> &amp; filler")
    assert [hit["role"] for hit in found(tenant, "zebra-crossing")] == ["tool"]
    assert [len(found(tenant, text)) for text in ("cafe otter", '"otter cafe"', "otter zebra")] == [1, 0, 0]
    assert (
        found(tenant, "otter", limit=1) == tenant.get("/v1/conversations/?q=otter&limit=1").json()["results"] == [best]
    )
    assert error_of(tenant.get("/v1/conversations/search")) == (400, "invalid_request")


@given(
    st.text()
    | st.lists(st.sampled_from(['"', "a", " ", "-", "*", "(", "NEAR", "AND", ":", "^", "²", "\0"])).map("".join)
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
def test_any_typed_text_is_a_valid_query(api, text):
    if not found(api, "anchor"):
        api.play("anchor", provider_name="none")
    assert api.get("/v1/conversations/search", params={"q": text}).status_code == (200 if text.strip() else 400)


def test_compacting_a_conversation_changes_what_later_runs_see_but_not_the_record(tenant, model):
    prompt = model.script(call("ls"), say("one"))
    tenant.play(prompt, conversation_id="c")
    path = "/v1/conversations/c/compact"
    assert error_of(tenant.post(path, json={"keep_from_step": -1})) == (400, "invalid_request")
    assert tenant.post(path, json={"keep_from_step": 2, "summary": "Mine."}).json() == {
        "compacted": True,
        "message_count": 4,
    }
    marker = {"role": "system", "content": "Mine.", "name": "compact_summary", "is_compact_summary": True}
    assert messages(tenant, "c")[0] == marker and len(messages(tenant, "c", uncompacted=True)) == 4

    assert tenant.post(path, json={"keep_from_step": 99}).json()["message_count"] == 1
    run_id = tenant.start(later := model.script(say("a", "b", hold=threading.Event())), conversation_id="c")
    tenant.wait_for(run_id, "assistant.message.delta")
    assert [text for _, text, _ in model.requests[later][0]["said"]] == ["THE GIST", later]
    assert error_of(tenant.post(path, json={"summary": "x"})) == (409, "conversation_busy")


def test_a_long_conversation_reaches_the_model_whole_whether_its_turns_queue_or_follow_a_compaction(tenant, model):
    def turns(count):
        prompts = [model.script(say(f"answer {uuid.uuid4()}")) for _ in range(count)]
        tenant.events([tenant.start(each, conversation_id="long") for each in prompts][-1])
        stored = [each["content"] for each in tenant.get("/v1/conversations/long/messages").json()["messages"]]
        heard = [text for _, text, _ in model.requests[prompts[-1]][0]["said"]]
        assert heard[-4:] == stored[-5:-1]
        return heard

    first = turns(7)
    assert len(turns(1)) == len(first) + 2 and len(turns(4)) == len(first) + 10
    tenant.post("/v1/conversations/long/compact", json={"keep_from_step": 20, "summary": "GIST"}).raise_for_status()
    assert first[-1] not in (heard := turns(1)) and "GIST" in str(heard)


def test_a_fork_in_mid_call_closes_the_call_and_goes_its_own_way(tenant, model):
    step = together(
        call("working_memory", action="set", key="k", value=1), call("bash", command="echo begun; sleep 99")
    )
    run_id = tenant.start(model.script(step), conversation_id="c", agent_id="bot")
    tenant.wait_for(run_id, "tool.output.delta")
    tenant.start("queued, so not yet said", conversation_id="c", agent_id="bot", provider_name="none")
    fork = tenant.post("/v1/conversations/c/fork").json()
    assert fork == {"conversation_id": fork["conversation_id"], "forked_from": "c", "message_count": 4}
    listed = tenant.get("/v1/conversations").json()["conversations"][0]
    assert listed.items() >= {"id": fork["conversation_id"], "message_count": 4, "prompt_tokens": 0}.items()

    tenant.delete("/v1/conversations/c")
    prompt = model.script(call("working_memory", action="get", key="k"), say("ok"))
    assert tenant.play(prompt, conversation_id=fork["conversation_id"], agent_id="bot")[-1]["type"] == "run.completed"
    said = messages(tenant, fork["conversation_id"])
    assert "outcome unknown" in said[3]["content"] and json.loads(said[6]["content"])["value"] == 1


def test_a_conversations_stream_runs_across_its_runs_and_resumes_at_any_id(tenant, model):
    hold = threading.Event()
    first = tenant.start(model.script(say("a", "b", hold=hold)), conversation_id="c")
    tenant.wait_for(first, "assistant.message.delta")
    second = tenant.start(model.script(call("bash", command="seq 700"), say("c")), conversation_id="c")
    with following(tenant, "/v1/conversations/c/events") as stream:
        hold.set()
        events = read_until(stream, "run.completed") + read_until(stream, "run.completed")
    for run_id in (first, second):
        assert [event for event in events if event["run_id"] == run_id] == tenant.events(run_id)
    for index in (0, 5, 6, 7, 20, 600):
        with following(tenant, "/v1/conversations/c/events", events[index]["id"]) as stream:
            assert list(islice(stream, len(events) - index - 1)) == events[index + 1 :]

    last = tenant.get("/v1/conversations/c/messages").json()["last_event_id"]
    with following(tenant, "/v1/conversations/c/events", last) as stream:
        third = tenant.start("hi", conversation_id="c", provider_name="none")
        assert (last, next(stream)["id"]) == (events[-1]["id"], f"{third}:0")


def test_the_tenants_stream_has_all_its_events_and_nobody_elses(server, api, tenant, model):
    first = tenant.play(model.script(say("ok")))
    reader = server.tenant(first[0]["payload"]["tenant_id"], "runs:read")
    with following(tenant, "/v1/events") as everything, following(reader, "/v1/events") as stream:
        api.play(model.script(say("ok")))
        second = tenant.play("hi", provider_name="none")
        seen = read_until(stream, "run.failed")
        key = next(everything)
    assert key["type"] == "key.created" and "digest" not in key["payload"]
    assert [each["type"] for each in seen if each["stream"]["kind"] == "run"] == [
        each["type"] for each in first + second
    ]
    assert "key.created" not in types(seen) and "spec" not in seen[0]["payload"]
    assert [each["position"] for each in seen] == sorted({each["position"] for each in seen})

    with following(reader, "/v1/events", seen[0]["position"], types="run.started,*.failed") as stream:
        assert list(islice(stream, 2)) == [each for each in seen[1:] if each["type"] in ("run.started", "run.failed")]
    with following(reader, "/v1/events", after=None, types="conversation.erased") as stream:
        tenant.delete(f"/v1/conversations/{second[0]['run_id']}")
        assert next(stream)["payload"] == {"conversation_id": second[0]["run_id"]}
    for query in ({"types": "run.complete"}, {"after": "x"}, {"after": 10**15}):
        assert error_of(reader.get("/v1/events", params=query)) == (400, "invalid_request")


def test_search_finds_words_in_scripts_without_spaces_and_accents_however_they_are_typed(tenant, model):
    tenant.play(model.script(say("我们修复了数据库错误, naïve Việt")))
    assert "了<b>数据库</b>错" in found(tenant, "数据库")[0]["snippet"]
    assert not found(tenant, "库据")
    assert found(tenant, "nai\u0308ve Vie\u0323\u0302t") and found(tenant, "naive")
