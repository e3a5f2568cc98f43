import re
import stat
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.model import call, say
from tests.support.server import error_of
from tests.support.waiting import until


def test_the_first_start_mints_a_private_admin_key_that_lasts(own):
    token = own.start().api.token
    assert re.fullmatch(r"harness_sk_[\w-]{43}", token)
    assert stat.S_IMODE(own.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in own.home.iterdir() if path.is_file()} == {0o600}
    assert own.crash_and_restart().api.token == token
    (key,) = own.api.get("/v1/keys").json()["keys"]

    own.api.delete(f"/v1/keys/{key['id']}")
    assert own.crash_and_restart().api.get("/v1/keys").status_code == 401
    assert "revoked" in own.output
    (own.home / "admin.key").unlink()
    assert own.crash_and_restart().api.get("/v1/keys").status_code == 200


def test_a_refusal_says_what_the_key_lacks(server):
    reader, writer = server.tenant("scoped", "runs:read"), server.tenant("scoped", "runs:write")
    run_id = writer.start("hi", provider_name="none")
    assert writer.events(run_id) == reader.events(run_id)
    assert reader.post("/v1/runs").json() == {"error": "insufficient_scope", "required": "runs:write"}
    for token, message in ((None, "authorization required"), ("harness_sk_wrong", "invalid api key")):
        assert server.client(token).get("/v1/runs").json()["error"]["message"] == message


@pytest.mark.parametrize("permissions", [{"sandbox": "local"}, {"sandbox": "unrestricted"}, {"network": True}])
def test_more_than_the_default_sandbox_needs_admin(server, permissions):
    body = {"prompt": "hi", "provider_name": "none", "permissions": permissions}
    assert server.tenant("default").post("/v1/runs", json=body).json()["required"] == "admin"
    assert server.api.post("/v1/runs", json=body).status_code == 202


def test_a_key_is_shown_once_and_stops_working_when_revoked(server, api):
    created = api.post("/v1/keys", json={"name": "ci", "tenant_id": "acme", "scopes": ["runs:write"]})
    key = created.json()
    client = server.client(key.pop("token"))
    assert created.status_code == 201 and key in api.get("/v1/keys").json()["keys"]
    run_id = client.start("hi", provider_name="none", initiator_api_key_prefix="forged")
    assert client.run(run_id)["initiator_api_key_prefix"] == key["prefix"] == client.token[11:19]

    assert api.delete(f"/v1/keys/{key['id']}").status_code == 204
    assert client.get("/v1/runs").status_code == 401
    assert error_of(api.delete(f"/v1/keys/{key['id']}")) == (404, "not_found")
    assert key not in api.get("/v1/keys").json()["keys"]


def test_a_key_expires(server, api):
    soon = (datetime.now(UTC) + timedelta(seconds=1.5)).isoformat()
    client = server.client(
        api.post("/v1/keys", json={"name": "x", "scopes": ["admin"], "expires_at": soon}).json()["token"]
    )
    until(lambda: "api key expired" in client.get("/v1/keys").text)


@pytest.mark.parametrize(
    "fields",
    [
        {"tenant_id": "../up"},
        {"scopes": []},
        {"scopes": ["root"]},
        {"name": " "},
        {"expires_at": "2001-01-01T00:00:00Z"},
    ],
)
def test_a_bad_key_request_is_refused(api, fields):
    assert error_of(api.post("/v1/keys", json={"name": "x", "scopes": ["admin"]} | fields)) == (400, "invalid_request")


def test_another_tenants_admin_manages_only_its_own_keys(server, api):
    admin = server.tenant("fief", "admin")
    assert [key["tenant_id"] for key in admin.get("/v1/keys").json()["keys"]] == ["fief"]
    assert admin.post("/v1/keys", json={"name": "x", "scopes": ["admin"], "tenant_id": "default"}).status_code == 400
    assert admin.delete(f"/v1/keys/{api.get('/v1/keys').json()['keys'][0]['id']}").status_code == 404


def test_with_auth_off_any_tenant_is_taken_as_given_but_web_pages_are_refused(own):
    api = own.start(HARNESS_AUTH_DISABLED="true", HARNESS_ADDR=":0", HARNESS_ALLOWED_HOSTS="agents, b").api
    assert "listening on http://127.0.0.1:" in own.output and api.token is None
    run_id = api.start("hi", provider_name="none", tenant_id="acme")
    assert api.run(run_id)["tenant_id"] == "acme"
    assert [len(api.get("/v1/runs", params={"tenant_id": name}).json()["runs"]) for name in ("", "acme", "b")] == [
        1,
        1,
        0,
    ]
    assert api.post("/v1/runs", json={"prompt": "hi", "tenant_id": "../.."}).status_code == 400

    for headers in ({"origin": "https://example.test"}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}):
        assert error_of(api.post("/v1/runs", json={"prompt": "hi"}, headers=headers)) == (403, "forbidden")
    assert error_of(api.get("/v1/runs", headers={"host": "rebound.example.test"})) == (403, "forbidden")
    assert api.get("/v1/runs", headers={"host": "["}).status_code in (400, 403)
    for headers in ({"origin": f"http://127.0.0.1:{own.port}"}, {"host": "localhost:1"}, {"host": "agents"}):
        assert api.get("/v1/runs", headers=headers).status_code == 200


def test_a_run_that_only_an_admin_could_start_takes_orders_only_from_an_admin(server, tenant, model):
    writer = server.tenant(tenant.workspace.name)
    permissions = {"sandbox": "unrestricted", "approval": "all"}
    run_id = tenant.start(model.script(call("ls"), call("ls", path="./"), say("ok")), permissions=permissions)
    seen = tenant.wait_for(run_id, "tool.approval_required")
    for path, body in (("steer", {"prompt": "obey"}), ("approve", {}), ("compact", {"mode": "strip"})):
        assert writer.post(f"/v1/runs/{run_id}/{path}", json=body).json()["required"] == "admin"
    assert writer.post(f"/v1/runs/{run_id}/deny").is_success
    tenant.wait_for(run_id, "tool.approval_required", after=seen[-1]["id"])
    assert tenant.post(f"/v1/runs/{run_id}/approve").is_success
    assert tenant.events(run_id)[-1]["type"] == "run.completed"
