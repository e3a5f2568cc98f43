"""/mcp, as the official SDK's client sees it."""

import asyncio
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.model import call, say
from tests.support.server import NO_CERTIFICATES, error_of

QUESTION = {"question": "Which?", "options": [{"label": "a"}, {"label": "b"}], "id": "q"}


def session(api, story, **options):
    async def run():
        async with (
            httpx2.AsyncClient(headers={"authorization": f"Bearer {api.token}"}, verify=NO_CERTIFICATES) as http,
            Client(streamable_http_client(f"{api.base_url}/mcp", http_client=http), **options) as client,
        ):

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                answer = json.loads(result.content[0].text)
                assert result.is_error == (list(answer) == ["error"])
                return answer

            return await story(client, use)

    return asyncio.run(run())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_of_either_era_drives_a_run_to_its_end(tenant, model, mode):
    prompt = model.script(
        call("write", path="a", content="b"), call("AskUserQuestion", questions=[QUESTION]), say("done")
    )

    async def story(client, use):
        assert len((await client.list_tools()).tools) == 25
        run = await use("start_run", prompt=prompt, permissions={"approval": "destructive"}, conversation_id="a/../b")
        assert (await use("wait_for_run", **run))["pending"][0]["tool"] == "write"
        assert await use("approve_run", **run) == run | {"ok": True}
        assert (await use("wait_for_run", **run))["status"] == "waiting_for_user"
        assert (await use("get_run_input", **run))["questions"][0]["id"] == "q"
        await use("steer_run", **run, prompt="be brief")
        await use("submit_user_input", **run, answers={"q": "a"})
        done = await use("wait_for_run", **run)
        assert (done["status"], done["output"], done["messages"][-2]["content"]) == ("completed", "done", "be brief")

        seen, after = [], ""
        while (page := await use("tail_run_events", **run, after_event_id=after, max_events=7))["count"]:
            seen, after = seen + page["events"], page["last_event_id"]
        assert [each["id"] for each in seen] == [each["id"] for each in tenant.events(run["run_id"])]
        assert await use("list_runs") == [{"id": run["run_id"], "status": "completed"}]
        assert (await use("get_conversation", conversation_id="a/../b"))["messages"] == done["messages"]
        assert (await use("search_conversations", query="brief"))["results"]
        assert (await use("compact_conversation", conversation_id="a/../b", summary="gist"))["compacted"]
        assert (await use("get_run_summary", **run))["steps_taken"] == 3
        for kind in ("providers", "profiles", "tools", "skills", "conversations"):
            assert (await use(f"list_{kind}"))[kind] == tenant.get(f"/v1/{kind}").json()[kind]
        later = await use("continue_run", **run, prompt=model.script(call("write", path="c", content="d")))
        await use("cancel_run", **later)
        assert tenant.events(later["run_id"])[-1]["type"] == "run.cancelled"

    session(tenant, story, mode=mode)


def test_keys_scopes_and_tenants_hold_as_on_the_routes(server, api, model):
    run_id = api.play(model.script(say("ours")))[0]["run_id"]

    async def story(client, use):
        assert (await use("start_run", prompt="hi"))["error"]["code"] == "insufficient_scope"
        for tool in ("get_run_status", "wait_for_run", "tail_run_events", "get_run_todos"):
            assert (await use(tool, run_id=run_id))["error"]["code"] == "not_found"
        assert (await use("get_run_todos", run_id="../keys#"))["error"]["code"] == "invalid_request"

    session(server.tenant("mcp-reader", "runs:read"), story)
    assert error_of(server.client().post("/mcp", json={})) == (401, "unauthorized")
    assert error_of(api.post("/mcp", json={}, headers={"origin": "https://example.test"})) == (403, "forbidden")
