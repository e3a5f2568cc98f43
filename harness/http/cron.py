"""/v1/cron, and the same handlers as a scheduler of its own serves them."""

from typing import Annotated

from litestar import Router, delete, get, patch, post
from litestar.params import FromPath
from msgspec import Meta, Struct

from harness.agent.request import Asked, AskedPermissions
from harness.automation.cron.jobs import OwnJobs
from harness.automation.cron.remote import SCOPE_HEADERS, ExecutionList, JobList, RemoteRun
from harness.automation.cron.requests import Grant, JobRequest, JobRun, switch
from harness.automation.cron.rights import by_caller
from harness.automation.cron.runs import OwnRuns
from harness.errors import invalid
from harness.events.spec import Name
from harness.http.call import Call, needs
from harness.projections.cron import ExecutionInfo, JobInfo, Whose

READ, WRITE = needs("runs:read"), needs("runs:write")
MAX_EXECUTIONS = 100


class Expectation(Asked, frozen=True):
    expected_updated_at: Name = ""


class ExecutionQuery(Struct, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = 20
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0


def _whose(request: Call, tenant_id: str = "") -> Whose:
    tenant, conversation, agent = scope = [request.header(name.encode()) or None for name in SCOPE_HEADERS]
    if any(scope) and not all(scope):
        raise invalid(f"send all of {', '.join(SCOPE_HEADERS)}, or none")
    return Whose(
        request.caller.acting_for(tenant or tenant_id or request.query_params.get("tenant_id")), conversation, agent
    )


def _grant(request: Call, permissions: AskedPermissions | None = None) -> Grant:
    services = request.services
    return by_caller(services.world, request.caller, permissions, remote=not isinstance(services.jobs, OwnJobs))


async def _expected(request: Call) -> str:
    sent = await request.parse_body(Expectation, optional=True)
    return sent.expected_updated_at or request.query_params.get("expected_updated_at", "")


async def _switch(request: Call, name: str, status: str) -> JobInfo:
    return await switch(request.services.jobs, _whose(request), name, status, await _expected(request), _grant(request))


async def _executions(request: Call, name: str) -> ExecutionList:
    query, jobs = request.parse_query(ExecutionQuery), request.services.jobs
    return ExecutionList(await jobs.executions(_whose(request), name, min(query.limit, MAX_EXECUTIONS), query.offset))


@get(before_request=READ)
async def list_jobs(request: Call) -> JobList:
    return JobList(await request.services.jobs.all(_whose(request)))


@post(before_request=WRITE)
async def create_job(request: Call) -> JobInfo:
    asked = await request.parse_body(JobRequest)
    return await request.services.jobs.create(
        _whose(request, asked.tenant_id), asked, _grant(request, asked.permissions)
    )


@get("/{name:str}", before_request=READ)
async def get_job(request: Call, name: FromPath[str]) -> JobInfo:
    return await request.services.jobs.get(_whose(request), name)


@patch("/{name:str}", before_request=WRITE)
async def update_job(request: Call, name: FromPath[str]) -> JobInfo:
    asked, jobs = await request.parse_body(JobRequest), request.services.jobs
    return await jobs.update(_whose(request, asked.tenant_id), name, asked, _grant(request, asked.permissions))


@delete("/{name:str}", before_request=WRITE)
async def delete_job(request: Call, name: FromPath[str]) -> None:
    await request.services.jobs.delete(_whose(request), name, await _expected(request))


@post("/{name:str}/pause", status_code=200, before_request=WRITE)
async def pause_job(request: Call, name: FromPath[str]) -> JobInfo:
    return await _switch(request, name, "paused")


@post("/{name:str}/resume", status_code=200, before_request=WRITE)
async def resume_job(request: Call, name: FromPath[str]) -> JobInfo:
    return await _switch(request, name, "active")


@post("/{name:str}/run", status_code=202, before_request=WRITE)
async def run_job(request: Call, name: FromPath[str]) -> ExecutionInfo:
    return await request.services.jobs.run_now(_whose(request), name, _grant(request))


@get("/{name:str}/executions", before_request=READ)
async def list_executions(request: Call, name: FromPath[str]) -> ExecutionList:
    return await _executions(request, name)


@post("/runs", status_code=202, before_request=WRITE)
async def start_job_run(request: Call) -> RemoteRun:
    asked = await request.parse_body(JobRun)
    run = await OwnRuns(request.services.world).start_for_remote(request.caller, asked, request.idempotency_key)
    return RemoteRun(run.status, run.id, run.output, run.error)


@get("/{name:str}/history", before_request=READ)
async def list_history(request: Call, name: FromPath[str]) -> ExecutionList:
    return await _executions(request, name)


@get("/by-name", before_request=READ)
async def get_job_by_name(request: Call) -> JobInfo:
    if not (name := request.query_params.get("name")):
        raise invalid("name is required")
    return await request.services.jobs.get(_whose(request), name)


@get(["/readyz", "/healthz"])
async def ready() -> dict[str, str]:
    return {"status": "ok"}


SHARED = (list_jobs, create_job, get_job, update_job, delete_job, run_job)
JOBS = Router("/jobs", route_handlers=[*SHARED, pause_job, resume_job, list_executions])
ROUTER = Router("/v1/cron", route_handlers=[JOBS, start_job_run])


def scheduler_routes() -> Router:
    return Router(
        "/", route_handlers=[ready, Router("/v1/jobs", route_handlers=[*SHARED, list_history, get_job_by_name])]
    )
