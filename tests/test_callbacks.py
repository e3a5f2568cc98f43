import json
import time
from datetime import datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.model import call, say
from tests.support.server import error_of
from tests.support.waiting import until

SECRET = "/v1/callbacks/secret"
WORKFLOW = """
    from harness import workflow

    @workflow("double")
    async def double(ctx):
        return {"twice": 4}
"""


def messages(api, service, count):
    """As the scheme's own library reads them."""
    until(lambda: len(service.heard) >= count)
    return [Webhook(api.get(SECRET).json()["secret"]).verify(each.body, each.headers) for each in service.heard]


def test_a_run_calls_back_when_it_or_a_subagent_waits_and_when_it_ends(server, tenant, model, service):
    child = model.script(call("write", path="a", content="b"), say("wrote"))
    prompt = model.script(call("agent", prompt=child), say("all done"))
    fields = {"allowed_tools": ["agent", "write"], "rules": [{"pattern": "write", "effect": "ask"}]}
    run_id = tenant.start(prompt, callback_url=f"{service.url}/hook?k=1", **fields)
    (waiting,) = messages(tenant, service, 1)
    assert (waiting["type"], waiting["data"]["run_id"]) == ("tool.approval_required", run_id)
    assert tenant.run(waiting["data"]["source_run_id"])["parent_id"] == run_id
    tenant.post(f"/v1/checkpoints/{waiting['data']['checkpoint_id']}/resume", json={})
    ended = messages(tenant, service, 2)[1]
    assert (ended["type"], ended["data"]["output"], service.heard[1].path) == ("run.completed", "all done", "/hook?k=1")
    assert service.url not in tenant.get(f"/v1/runs/{run_id}/rollout").text

    later = tenant.post(f"/v1/runs/{run_id}/continue", json={"prompt": model.script(say("more"))}).json()
    assert messages(tenant, service, 3)[2]["data"]["run_id"] == later["run_id"]
    assert server.api.get(SECRET).json() != tenant.get(SECRET).json() != tenant.post(SECRET).json()
    with pytest.raises(WebhookVerificationError):
        messages(tenant, service, 3)


def test_retries_survive_a_crash_under_the_same_id_and_follow_no_redirect(own, service):
    service.answer = lambda heard: (307, {"location": "/elsewhere"}, b"")
    api = own.plant({"workflows/double.py": WORKFLOW}).start().api
    run_id = api.launch("double", callback_url=f"{service.url}/hook")
    until(lambda: service.heard)
    own.stop(9)
    service.answer, before = lambda heard: (204, {}, b""), len(service.heard)
    message = messages(own.start().api, service, before + 1)[-1]
    assert (message["type"], message["data"]["run_id"]) == ("workflow.completed", run_id)
    assert json.loads(message["data"]["result_json"]) == {"twice": 4}
    assert len({(each.path, each.headers["webhook-id"], each.body) for each in service.heard}) == 1
    assert first_event(own.api, "callback.delivered")["message_id"] == service.heard[0].headers["webhook-id"]


def first_event(api, kind):
    with api.stream("GET", "/v1/events", params={"types": kind}) as response:
        return next(json.loads(line[6:])["payload"] for line in response.iter_lines() if line.startswith("data: "))


def test_a_key_that_is_no_admin_cannot_call_back_to_a_private_address(server, model, service):
    api = server.tenant("caller-back")
    for url in (service.url, service.url.replace("127.0.0.1", "localhost"), "ftp://example.test", "http://", "x y"):
        assert error_of(api.post("/v1/runs", json={"prompt": "hi", "callback_url": url})) == (400, "invalid_request")
    api.play(model.script(say("hi")), callback_url=service.url.replace("127.0.0.1", "0x7f.1"))
    assert "private address" in first_event(api, "callback.failed")["error"] and service.heard == []


@pytest.mark.parametrize(("asked", "pause"), [("3600", 3600), ("1e300", 24 * 3600)])
def test_a_retry_waits_as_long_as_the_receiver_asks_up_to_a_day(tenant, model, service, asked, pause):
    service.answer = lambda heard: (503, {"retry-after": asked}, b"")
    tenant.play(model.script(say("hi")), callback_url=service.url)
    retry_at = datetime.fromisoformat(first_event(tenant, "callback.failed")["retry_at"])
    assert retry_at.timestamp() - time.time() == pytest.approx(pause, abs=60)


def test_gone_ends_the_retries(tenant, model, service):
    service.answer = lambda heard: (410, {}, b"")
    tenant.play(model.script(say("hi")), callback_url=service.url)
    assert first_event(tenant, "callback.failed").keys() == {"message_id", "error"}
