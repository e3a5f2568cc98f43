import re
import stat
from datetime import UTC, datetime, timedelta

import pytest

from harness.http.api import ROUTES
from tests.support.model import call, say
from tests.support.server import PROVIDER_KEY, error_of, results
from tests.support.waiting import until

SIGNED = ("/v1/webhooks/", "/v1/external/")


def every_route(under="/v1", name="x"):
    routes = [(route.method, re.sub(r"{[^}]+}", name, route.path)) for route in ROUTES]
    return [(method, path) for method, path in routes if path.startswith(under) and not path.startswith(SIGNED)]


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


def test_every_route_but_health_needs_a_key(server):
    nobody = server.client()
    assert nobody.get("/healthz").json() == {"status": "ok"}
    for method, path in every_route():
        response = nobody.request(method, path)
        assert (response.status_code, response.json()["error"]["message"]) == (401, "authorization required")
        assert server.client("harness_sk_wrong").request(method, path).json()["error"]["message"] == "invalid api key"


def test_each_scope_grants_what_it_says(server):
    reader, writer = server.tenant("scoped", "runs:read"), server.tenant("scoped", "runs:write")
    run_id = writer.start("hi", provider_name="none")
    assert writer.events(run_id) == reader.events(run_id)
    for method, path in every_route():
        if method != "GET" and not path.endswith("/wait"):
            refused = reader.request(method, path)
            assert (refused.status_code, refused.json()["error"]) == (403, "insufficient_scope")
    assert reader.post("/v1/runs").json() == {"error": "insufficient_scope", "required": "runs:write"}
    for response in (writer.get("/v1/keys"), writer.post("/v1/keys"), writer.delete("/v1/keys/x")):
        assert response.json() == {"error": "insufficient_scope", "required": "admin"}


@pytest.mark.parametrize("permissions", [{"sandbox": "local"}, {"sandbox": "unrestricted"}, {"network": True}])
def test_more_than_the_default_sandbox_needs_admin(server, permissions):
    body = {"prompt": "hi", "provider_name": "none", "permissions": permissions}
    assert server.tenant("default").post("/v1/runs", json=body).json()["required"] == "admin"
    assert server.api.post("/v1/runs", json=body).status_code == 202


def test_tenants_see_nothing_of_each_other(server, model):
    red, blue = server.tenant("red"), server.tenant("blue")
    run_id = red.play(model.script(call("write", path="plan", content="ours"), say("ok")), conversation_id="c")[0][
        "run_id"
    ]
    assert (server.user_home / "harness-workspaces/red/plan").read_text() == "ours"
    for outsider in (blue, server.api):
        for method, path in every_route(f"/v1/runs/{run_id}", run_id):
            body = {"answers": {}} if path.endswith("input") else {"prompt": "x"} if path.endswith("steer") else {}
            assert outsider.request(method, path, json=body).json()["error"]["message"] == f'run "{run_id}" not found'
    assert blue.get("/v1/runs", params={"conversation_id": "c"}).json() == {"runs": []}
    assert error_of(blue.get("/v1/runs", params={"tenant_id": "red"})) == (400, "invalid_request")
    assert error_of(blue.get("/v1/runs", params={"cursor": run_id})) == (400, "invalid_request")

    events = blue.play(prompt := model.script(call("read", path="../red/plan"), say("ok")), conversation_id="c")
    assert "outside the workspace" in results(events)[0]["error"]
    assert len(model.requests[prompt][0]["messages"]) == 2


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


def test_a_token_in_the_query_works_for_streams_only_and_no_secret_is_kept(server, model):
    token, nobody = server.tenant("default").token, server.client()
    refusal = (401, {}, {"error": {"message": f"Incorrect API key provided: {PROVIDER_KEY}"}})
    run_id = server.api.start(model.script(say(refusals=[refusal])))
    assert "Incorrect API key" in nobody.get(f"/v1/runs/{run_id}/events", params={"token": token}).text
    assert nobody.get(f"/v1/runs/{run_id}", params={"token": token}).status_code == 401
    kept = server.output.encode() + b"".join(path.read_bytes() for path in server.home.glob("harness.db*"))
    assert not [secret for secret in (token, server.api.token, PROVIDER_KEY) if secret.encode() in kept]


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
