import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from tests.support.model import call, say
from tests.support.outside import Wire
from tests.support.waiting import until


def client_for(api, kind=harness.Client, **options):
    return kind(str(api.base_url), api.token, **options)


def test_a_client_answers_a_run_and_reads_it_back_as_structs(tenant, model):
    with client_for(tenant) as client:
        asked = harness.RunRequest(
            model.script(call("write", path="a", content="b"), say("do", "ne")), conversation_id="a/.."
        )
        run_id, seen = client.start(asked, permissions={"approval": "all"}).run_id, []
        for event in client.events(run_id):
            seen.append(event)
            if event.type == "tool.approval_required":
                client.answer(client.pending(run_id).checkpoints[0].id, {"approved": True})
        assert [each.id for each in seen] == [each["id"] for each in tenant.events(run_id)]
        assert list(client.events(run_id, seen[-2].id)) == seen[-1:] and list(client.events(run_id, seen[-1].id)) == []
        run = client.wait(run_id)
        assert isinstance(run, harness.RunInfo) and (run.output, client.runs().runs) == ("done", [run])
        assert client.messages("a/..").messages[-1].content == "done"
        assert client.usage().usage[0].prompt_tokens == client.summary(run_id).total_prompt_tokens == 200
        assert client.messages(client.fork_conversation("a/..").conversation_id).messages[-1].content == "done"
        assert len(client.request("GET", "/v1/conversations?limit=1", offset=0)["conversations"]) == 1
        with pytest.raises(harness.ApiError) as refused:
            client.start("hi", permisions={})
        assert (refused.value.status, refused.value.code) == (400, "invalid_request")
        with pytest.raises(harness.ApiError, match="not found"):
            next(client.events("run_none"))


def test_streams_and_waits_of_both_clients_go_on_across_restarts(own, model, closing):
    wire, prompt = closing(Wire(own.start())), model.script(say("a", "b", hold=threading.Event()))
    client = closing(harness.Client(wire.url, own.api.token))
    run_id, heard = client.start(prompt).run_id, []

    async def follow():
        async with harness.AsyncClient(wire.url, own.api.token) as other:
            async for event in other.events(run_id):
                heard.append(event)
            return await other.wait(run_id)

    with ThreadPoolExecutor() as threads:
        events, waited = threads.submit(list, client.events(run_id)), threads.submit(client.wait, run_id)
        followed = threads.submit(asyncio.run, follow())
        until(lambda: any(event.type == "assistant.message.delta" for event in heard))
        own.stop()
        own.start()
        assert waited.result() == followed.result() and waited.result().output == "ab"
    assert (
        [each.id for each in events.result()]
        == [each.id for each in heard]
        == [each["id"] for each in own.api.events(run_id)]
    )


def test_a_lost_answer_is_asked_for_again_only_where_that_is_safe(tenant, model, service):
    def pass_on_but_lose_every_other_answer(heard):
        answer = tenant.request(
            heard.method,
            heard.path,
            content=heard.body,
            headers={"idempotency-key": heard.headers.get("idempotency-key", "")},
        )
        return (answer.status_code, {}, answer.content) if len(service.heard) % 2 else (502, {}, b"<html>")

    service.answer = pass_on_but_lose_every_other_answer
    with harness.Client(service.url, "any") as client:
        run_id = client.start(model.script(say("a", "b", hold=(go := threading.Event())))).run_id
        client.steer(run_id, "once")
        go.set()
        assert [each["type"] for each in tenant.events(run_id)].count("steering.received") == 1
        assert len(service.heard) == 4 and len(tenant.get("/v1/runs").json()["runs"]) == 1
        with pytest.raises(harness.ApiError, match="502"):
            client.fork(run_id, 1)
        assert len(service.heard) == 5


def test_a_client_gives_up_after_its_patience_and_keeps_admin_key_at_home(server, closing, monkeypatch):
    (wire := closing(Wire(server))).cut()
    with pytest.raises(harness.Unreachable), harness.Client(wire.url, "any", patience=0.1) as client:
        client.server()
    monkeypatch.setenv("HARNESS_HOME", str(server.home))
    assert harness.Client(wire.url).token == server.api.token
    assert harness.Client("https://example.test").token == harness.Client(wire.url, "").token == ""


def test_importing_the_client_loads_nothing_of_the_server():
    script = "import sys, harness; harness.Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "harness.client.clients" in loaded
    assert not {"litestar", "uvicorn", "aiohttp", "sqlite3", "harness.agent", "harness.events.log"} & set(loaded)
