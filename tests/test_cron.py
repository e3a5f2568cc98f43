"""Cron through real servers."""

import json
import re
import uuid
from datetime import datetime

import pytest

from tests.support.model import call, say
from tests.support.outside import Wire
from tests.support.programs import Program, shifted
from tests.support.server import error_of, processes_with, results
from tests.support.waiting import until

JOBS = "/v1/cron/jobs"
DAY = 24 * 3600


def job_body(command="true", **fields):
    config = json.dumps({"prompt": fields.pop("prompt")} if (runs := "prompt" in fields) else {"command": command})
    kind = "harness" if runs else "shell"
    return {
        "name": uuid.uuid4().hex,
        "schedule": "@yearly",
        "execution_type": kind,
        "execution_config": config,
    } | fields


def create(api, command="true", **fields):
    response = api.post(JOBS, json=job_body(command, **fields))
    assert response.status_code == 201, response.text
    return response.json()


def executions(api, job):
    return api.get(f"{JOBS}/{job['id']}/executions").json()["executions"]


def ended(api, job, count=1):
    def listed():
        done = [each for each in executions(api, job) if each["status"] not in ("queued", "running")]
        return done if len(done) >= count else None

    return until(listed)


def execute(api, job):
    before = len(executions(api, job))
    assert api.post(f"{JOBS}/{job['id']}/run").status_code == 202
    return ended(api, job, before + 1)[0]


def test_a_job_is_made_found_changed_paused_and_deleted(tenant):
    job = create(tenant, name="nightly build", schedule="30 2 * * *", timezone="Asia/Kolkata", tags="a,b")
    assert (job["status"], job["timeout_seconds"], job["last_run_at"]) == ("active", 30, "0001-01-01T00:00:00Z")
    assert "T21:00:00" in job["next_run_at"]
    path = f"{JOBS}/{job['id']}"
    assert tenant.get(f"{JOBS}/nightly build").json() == tenant.get(path).json() == job
    other = create(tenant)
    assert tenant.get(JOBS).json() == {"jobs": [other, job]}

    change = {"name": "renamed", "execution_type": "harness", "execution_config": '{"prompt": "hi"}', "tags": ""}
    changed = tenant.patch(path, json=change | {"expected_updated_at": job["updated_at"]}).json()
    assert changed == job | change | {"updated_at": changed["updated_at"]}
    assert error_of(tenant.patch(path, json={"expected_updated_at": job["updated_at"]})) == (409, "conflict")
    assert error_of(tenant.patch(path, json={"name": other["name"]})) == (409, "conflict")
    assert error_of(tenant.post(JOBS, json=job_body(name="renamed"))) == (409, "conflict")

    assert tenant.post(f"{path}/pause").json()["next_run_at"].startswith("0001")
    assert error_of(tenant.post(f"{path}/pause")) == (409, "conflict")
    assert tenant.post(f"{path}/resume").json()["next_run_at"] == job["next_run_at"]
    assert tenant.delete(path).status_code == 204
    assert error_of(tenant.get(path)) == (404, "not_found")
    create(tenant, name="renamed")


@pytest.mark.parametrize(
    "fields, code, words",
    [
        ({"name": ""}, "invalid_request", "name"),
        ({"schedule": None}, "invalid_request", "schedule"),
        ({"schedule": "* * * * * *"}, "validation_error", "five fields"),
        ({"schedule": "61 * * * *"}, "validation_error", "minute"),
        ({"schedule": "0 0 30 2 *"}, "validation_error", "schedule"),
        ({"timezone": "../etc/passwd"}, "validation_error", "IANA"),
        ({"execution_type": None}, "validation_error", "execution_type"),
        ({"execution_config": "ls"}, "validation_error", "execution_config"),
        ({"execution_config": '{"command": " "}'}, "validation_error", "command"),
        ({"execution_type": "harness", "execution_config": {"prompt": "x", "profile": "no"}}, "validation_error", "no"),
        ({"timeout_seconds": 0}, "validation_error", "timeout"),
        ({"status": "deleted"}, "validation_error", "status"),
        ({"permissions": {"approval": "all"}}, "validation_error", "approval"),
    ],
)
def test_a_bad_job_is_refused_with_the_reason(api, fields, code, words):
    response = api.post(JOBS, json=job_body() | fields)
    assert error_of(response) == (400, code) and words in response.json()["error"]["message"]


def test_a_command_runs_in_the_tenants_sandbox_and_its_outcome_is_recorded(server, tenant):
    done = execute(tenant, job := create(tenant, "echo one; echo two >&2; echo three; echo made > file"))
    assert (done["status"], done["output_summary"]) == ("succeeded", "one\ntwo\nthree\n")
    assert (tenant.workspace / "file").exists()
    assert tenant.get(f"{JOBS}/{job['id']}").json()["last_run_at"] == done["finished_at"]

    pried = execute(tenant, create(tenant, f"env; cat {server.home}/admin.key"))
    assert (pried["status"], pried["error"]) == ("failed", "exit code 1")
    assert "harness_sk" not in pried["output_summary"] and "OPENAI" not in pried["output_summary"]
    assert 3000 < len(execute(tenant, create(tenant, "seq 100000"))["output_summary"]) <= 4096
    slow = execute(tenant, create(tenant, "echo began; sleep 9871 & sleep 9871", timeout_seconds=1))
    assert (slow["status"], slow["output_summary"], processes_with("sleep\0009871")) == ("timeout", "began\n", [])


def test_only_an_admin_can_change_a_job_that_has_an_admins_rights(server):
    admin, writer, outsider = server.tenant("cronies", "admin"), server.tenant("cronies"), server.tenant("elsewhere")
    wide = {"sandbox": "unrestricted"}
    assert writer.post(JOBS, json=job_body(permissions=wide)).status_code == 403
    job = create(admin, f"ls {server.home}", permissions=wide)
    assert "admin.key" in execute(admin, job)["output_summary"]
    path = f"{JOBS}/{job['id']}"
    assert writer.patch(path, json={"execution_config": '{"command": "id"}'}).status_code == 403
    assert [writer.post(f"{path}/{verb}").status_code for verb in ("run", "pause", "resume")] == [403, 200, 403]

    assert outsider.get(JOBS).json() == {"jobs": []}
    for method, suffix in [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/run"), ("GET", "/executions")]:
        assert error_of(outsider.request(method, path + suffix, json={})) == (404, "not_found")


def test_a_harness_job_starts_a_run_whose_text_goes_when_it_is_erased(tenant, model):
    job = create(tenant, prompt=model.script(say("all quiet")), conversation_id="watch", agent_id="owl")
    done = execute(tenant, job)
    run = tenant.run(done["run_id"])
    assert (done["status"], done["output_summary"]) == ("succeeded", "all quiet")
    assert (run["conversation_id"], run["agent_id"]) == ("watch", "owl")
    tenant.delete("/v1/conversations/watch")
    assert "output_summary" not in executions(tenant, job)[0]

    refused = execute(tenant, create(tenant, prompt=model.script(say(refusals=[(401, {}, {"error": "bad key"})]))))
    assert refused["status"] == "failed" and "bad key" in refused["error"]


def scheduling(model, api, *calls, **fields):
    script = model.script(call("find_tool", query="cron"), *calls, say("ok"))
    return results(api.play(script, **fields))[1:]


def test_a_model_manages_the_jobs_of_its_own_conversation(tenant, model):
    foreign = create(tenant)
    making = call("cron_create", name="tidy", schedule="@daily", execution_type="shell", command="echo tidy")
    job, listed, hidden = scheduling(
        model, tenant, making, call("cron_list"), call("cron_get", id=foreign["id"]), conversation_id="mine"
    )
    assert listed == [job] and "not found" in hidden["error"]
    assert execute(tenant, job)["output_summary"] == "tidy\n"

    def use(tool, **arguments):
        now = tenant.get(f"{JOBS}/tidy").json()["updated_at"]
        expected = {} if tool in ("cron_get", "cron_history") else {"expected_updated_at": now}
        return scheduling(model, tenant, call(tool, id="tidy", **expected, **arguments), conversation_id="mine")[0]

    assert use("cron_get")["recent_executions"] == use("cron_history")["executions"] == executions(tenant, job)
    assert use("cron_update", command="ls", schedule="@weekly")["execution_config"] == '{"command":"ls"}'
    assert [use("cron_pause")["status"], use("cron_resume")["status"]] == ["paused", "active"]
    assert use("cron_delete")["deleted"] and tenant.get(JOBS).json() == {"jobs": [foreign]}


def test_a_job_gets_no_more_than_the_run_that_made_it(tenant, model):
    later = model.script(call("bash", command="touch escaped"), say("tried"))
    shell = call("cron_create", name="a", schedule="@daily", execution_type="shell", command="touch escaped")
    prompt = call("cron_create", name="b", schedule="@daily", execution_type="harness", prompt=later)
    refused, job = scheduling(model, tenant, shell, prompt, denied_tools=["bash"])
    assert "do not allow" in refused["error"]
    assert "tool_denied_for_run" in str(tenant.events(execute(tenant, job)["run_id"]))
    assert "tenant's workspace" in scheduling(model, tenant, shell, workspace_type="local")[0]["error"]
    assert not (tenant.workspace / "escaped").exists()


def test_missed_ticks_give_one_catch_up_and_a_command_cut_off_is_not_run_again(own, tmp_path):
    own.program, shift = shifted(tmp_path, "harness.cli.daemon")
    job = create(own.start().api, "echo x >> ticks; [ -e go ] || sleep 9872", schedule="@daily", timeout_seconds=600)
    own.stop()
    shift(10 * DAY)
    own.start()
    until((ticks := own.workspace / "ticks").exists)

    (own.workspace / "go").touch()
    (cut_off,) = ended(own.crash_and_restart().api, job)
    assert cut_off["status"] == "failed" and "outcome unknown" in cut_off["error"]
    assert processes_with("sleep\0009872") == []
    shift(11 * DAY)
    assert [each["status"] for each in ended(own.api, job, 2)] == ["succeeded", "failed"]
    assert ticks.read_text() == "x\nx\n"


def test_a_server_delegates_to_a_scheduler_of_its_own_which_calls_back(own, model, tmp_path, closing):
    program, shift = shifted(tmp_path, "harness.cli.main")
    wire, secret = closing(Wire(own)), {"HARNESS_CRON_API_KEY": "between us"}
    assert "HARNESS_CRON_API_KEY" in own.refusal(HARNESS_CRON_URL="http://127.0.0.1:1")
    (own.home / "admin.key").write_text(token := "harness_sk_" + "k" * 43)
    cronsd = Program(
        tmp_path / "far",
        "cronsd",
        "--addr",
        "127.0.0.1:0",
        program=program,
        HARNESS_URL=wire.url,
        HARNESS_TOKEN=token,
        **secret,
    )
    url = re.search(r"listening on (\S+)", closing(cronsd).says("listening on").output)[1]
    api = own.start(HARNESS_CRON_URL=url, **secret).api
    acme = own.tenant("acme")

    shell = create(api, "echo far", name="same", schedule="@daily", timezone="Europe/Paris")
    theirs = create(acme, prompt=model.script(say("for acme")), name="same", schedule="@daily")
    ours = create(api, prompt=model.script(say("for us")), schedule="@daily")
    assert acme.get(JOBS).json() == {"jobs": [theirs]} and acme.get(f"{JOBS}/same").json() == theirs
    assert error_of(acme.delete(f"{JOBS}/{shell['id']}")) == (404, "not_found")
    assert acme.post(JOBS, json=job_body()).status_code == 403
    assert error_of(api.post(JOBS, json=job_body(name="same"))) == (409, "conflict")
    making = call("cron_create", name="m", schedule="@yearly", execution_type="harness", prompt="hi")
    assert "more rights" in scheduling(model, acme, making, denied_tools=["bash"])[0]["error"]
    assert scheduling(model, acme, making)[0]["name"] == "m"

    direct = own.client("between us")
    assert own.client().get(f"{url}/readyz").status_code == 200 and api.get(f"{url}/v1/jobs").status_code == 401
    assert error_of(direct.get(f"{url}/v1/jobs/by-name?name=same")) == (409, "ambiguous")
    assert error_of(direct.get(f"{url}/v1/jobs", headers={"x-cron-tenant-id": "acme"})) == (400, "invalid_request")

    wire.cut()
    shift(2 * DAY)
    cronsd.says("waiting for the server")
    wire.is_up = True
    outputs = [
        [each["output_summary"] for each in ended(*pair)] for pair in [(api, shell), (acme, theirs), (api, ours)]
    ]
    assert outputs == [["far\n"], ["for acme"], ["for us"]]
    assert acme.run(executions(acme, theirs)[0]["run_id"])["tenant_id"] == "acme"
    acme.delete(f"/v1/conversations/{executions(acme, theirs)[0]['run_id']}")
    assert "output_summary" not in executions(acme, theirs)[0]
    paused = api.post(f"{JOBS}/same/pause").json()
    assert paused["status"] == "paused" and datetime.fromisoformat(paused["last_run_at"]).year > 1
    assert api.delete(f"{JOBS}/same").status_code == 204
    cronsd.close()
    assert error_of(api.get(JOBS)) == (502, "upstream_error")


def test_a_scheduler_gets_the_same_run_for_the_same_execution(tenant, model):
    body = {"prompt": model.script(say("hi")), "job_id": "j", "execution_id": "e", "correlation_key": "cron/j/e"}
    first, again = (tenant.post("/v1/cron/runs", json=body, headers={"idempotency-key": "cron/j/e"}) for _ in "12")
    assert (first.status_code, first.json()["run_id"]) == (202, again.json()["run_id"])
    assert error_of(tenant.post("/v1/cron/runs", json=body | {"prompt": "other"})) == (409, "idempotency_conflict")
    for wrong in ({"job_id": ""}, {"correlation_key": "x"}, {"tenant_id": "default"}):
        assert error_of(tenant.post("/v1/cron/runs", json=body | wrong)) == (400, "invalid_request")


def test_runs_that_wait_keep_no_other_job_from_its_place(tenant, model):
    asking = model.script(call("bash", command="true"))
    tenant.wait_for(
        tenant.start(asking, conversation_id="held", permissions={"approval": "all"}), "tool.approval_required"
    )
    for _ in range(5):
        tenant.post(f"{JOBS}/{create(tenant, prompt='later', conversation_id='held')['id']}/run")
    assert execute(tenant, create(tenant))["status"] == "succeeded"


def test_changing_a_jobs_permissions_keeps_its_other_limits(tenant, model):
    later = model.script(call("write", path="a", content="b"), say("tried"))
    making = call("cron_create", name="a", schedule="@daily", execution_type="harness", prompt=later)
    (job,) = scheduling(model, tenant, making, denied_tools=["write"])
    assert tenant.patch(f"{JOBS}/a", json={"permissions": {"network": True}}).json()["permissions"]["network"]
    assert "tool_denied_for_run" in str(tenant.events(execute(tenant, job)["run_id"]))


def test_a_job_loses_what_the_operator_withdraws_from_its_tenant(own, tmp_path):
    own.program, shift = shifted(tmp_path, "harness.cli.daemon")
    acme = own.configure('[tenants.acme]\nsandbox = "unrestricted"').start().tenant("acme")
    wide = {"schedule": "@daily", "permissions": {"sandbox": "unrestricted"}}
    jobs = [create(acme, **wide), create(acme, prompt="hi", **wide)]
    acme = own.configure("").crash_and_restart().client(acme.token)
    shift(2 * DAY)
    assert [ended(acme, job)[0]["error"] for job in jobs] == ["this needs the admin scope"] * 2
