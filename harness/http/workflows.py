"""Script workflows, definitions, networks and recipes, and the runs of all of them."""

from typing import Any

from litestar import Router, delete, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp

from harness.agent.request import Asked, AskedPermissions, RunRequest, Url
from harness.errors import invalid
from harness.events import workflow as wf
from harness.events.fact import Record
from harness.events.spec import Dollars
from harness.http.call import Call, PageQuery, needs
from harness.http.checkpoints import Resumption
from harness.http.frames import seq_of, workflow_frames
from harness.http.sse import event_stream
from harness.projections.workflows import Status, WorkflowRow

READ, WRITE = needs("runs:read"), needs("runs:write")
SCRIPT_RUNS, STEP_RUNS = "/script-workflow-runs", "/workflow-runs"


class Rights(Asked, frozen=True):
    tenant_id: str = ""
    permissions: AskedPermissions = AskedPermissions()
    max_cost_usd: Dollars = 0.0
    callback_url: Url = ""


class ScriptStart(Rights, frozen=True):
    args: dict[str, Any] = {}


class StepsStart(Rights, frozen=True):
    input: dict[str, Any] = {}


class Retry(Asked, frozen=True):
    args: dict[str, Any] | None = None


class WorkflowQuery(PageQuery, frozen=True):
    workflow_name: str = ""
    status: Status | None = None


def _of_either(suffix: str = "") -> list[str]:
    return [f"{runs}/{{run_id:str}}{suffix}" for runs in (SCRIPT_RUNS, STEP_RUNS)]


def _find(request: Call, run_id: str) -> WorkflowRow:
    return request.services.workflows.find(request.caller, run_id)


def _shown(request: Call, dialect: wf.Dialect, name: str) -> dict[str, Any]:
    return request.services.workflows.registry.get(dialect, name, "not_found").shown


def _listing(request: Call, dialect: wf.Dialect, key: str) -> dict[str, Any]:
    registry = request.services.workflows.registry
    shown, problems = [each.shown for each in registry.of(dialect)], registry.problems_of(dialect)
    return {key: shown} | ({"problems": problems} if problems else {})


async def _start(request: Call, dialect: wf.Dialect, name: str) -> dict[str, str]:
    workflows = request.services.workflows
    asked = (
        await request.parse_body(ScriptStart, optional=True)
        if dialect == "script"
        else await request.parse_body(StepsStart)
    )
    rights = RunRequest(**{field: getattr(asked, field) for field in Rights.__struct_fields__})
    workflow, args = (
        workflows.registry.get(dialect, name),
        asked.args if isinstance(asked, ScriptStart) else asked.input,
    )
    run_id = await workflows.start(request.caller, workflow, args, rights, request.idempotency_key)
    return {"run_id": run_id, "status": "running", "workflow_name": name}


def _page(request: Call, *dialects: wf.Dialect) -> dict[str, Any]:
    query, workflows, caller = request.parse_query(WorkflowQuery), request.services.workflows, request.caller
    filters = {"name": query.workflow_name, "status": query.status or "", "limit": query.limit + 1}
    rows = workflows.page(caller, dialects, caller.acting_for(query.tenant_id), query.cursor, **filters)
    more = {"next_cursor": rows[-2].id} if len(rows) > query.limit else {}
    return {"runs": [workflows.summary(row) for row in rows[: query.limit]]} | more


@get("/script-workflows", before_request=READ)
async def list_scripts(request: Call) -> dict[str, Any]:
    return _listing(request, "script", "workflows")


@get("/workflows", before_request=READ)
async def list_definitions(request: Call) -> dict[str, Any]:
    return _listing(request, "definition", "workflows")


@get("/networks", before_request=READ)
async def list_networks(request: Call) -> dict[str, Any]:
    return _listing(request, "network", "networks")


@get("/recipes", before_request=READ)
async def list_recipes(request: Call) -> dict[str, Any]:
    listing = _listing(request, "recipe", "recipes")
    return listing | {"count": len(listing["recipes"])}


@get("/script-workflows/{name:str}", before_request=READ)
async def get_script(request: Call, name: FromPath[str]) -> dict[str, Any]:
    return _shown(request, "script", name)


@get("/workflows/{name:str}", before_request=READ)
async def get_definition(request: Call, name: FromPath[str]) -> dict[str, Any]:
    return _shown(request, "definition", name)


@get("/networks/{name:str}", before_request=READ)
async def get_network(request: Call, name: FromPath[str]) -> dict[str, Any]:
    return _shown(request, "network", name)


@get("/recipes/{name:str}", before_request=READ)
async def get_recipe(request: Call, name: FromPath[str]) -> dict[str, Any]:
    return _shown(request, "recipe", name)


@get("/recipes/{name:str}/schema", before_request=READ)
async def get_recipe_schema(request: Call, name: FromPath[str]) -> dict[str, Any]:
    return {"parameters": _shown(request, "recipe", name).get("parameters")}


@post("/script-workflows/{name:str}/runs", status_code=202, before_request=WRITE)
async def start_script(request: Call, name: FromPath[str]) -> dict[str, str]:
    return await _start(request, "script", name)


@post("/workflows/{name:str}/runs", status_code=202, before_request=WRITE)
async def start_definition(request: Call, name: FromPath[str]) -> dict[str, str]:
    return await _start(request, "definition", name)


@post("/networks/{name:str}/runs", status_code=202, before_request=WRITE)
async def start_network(request: Call, name: FromPath[str]) -> dict[str, str]:
    return await _start(request, "network", name)


@get(SCRIPT_RUNS, before_request=READ)
async def list_script_runs(request: Call) -> dict[str, Any]:
    return _page(request, "script")


@get(STEP_RUNS, before_request=READ)
async def list_step_runs(request: Call) -> dict[str, Any]:
    return _page(request, "definition", "network", "recipe")


@get(SCRIPT_RUNS + "/{run_id:str}", before_request=READ)
async def get_script_run(request: Call, run_id: FromPath[str]) -> dict[str, Any]:
    return request.services.workflows.describe(_find(request, run_id))


@get(STEP_RUNS + "/{run_id:str}", before_request=READ)
async def get_step_run(request: Call, run_id: FromPath[str]) -> dict[str, Any]:
    return await request.services.workflows.describe_steps(_find(request, run_id))


@post(SCRIPT_RUNS + "/{run_id:str}/resume", status_code=202, before_request=WRITE)
async def try_again(request: Call, run_id: FromPath[str]) -> dict[str, str]:
    args = (await request.parse_body(Retry, optional=True)).args
    await request.services.workflows.resume(request.caller, run_id, args)
    return {"run_id": run_id, "status": "running"}


@post(STEP_RUNS + "/{run_id:str}/resume", status_code=202, before_request=WRITE)
async def pass_checkpoint(request: Call, run_id: FromPath[str]) -> dict[str, str]:
    payload = (await request.parse_body(Resumption)).payload
    if not (waiting := request.services.workflows.pending(_find(request, run_id))):
        raise invalid("the workflow is not waiting at a checkpoint")
    await request.services.commands.resume(request.caller, waiting.info.id, payload)
    return {"status": "accepted"}


@post(_of_either("/cancel"), status_code=200, before_request=WRITE)
async def cancel_workflow(request: Call, run_id: FromPath[str]) -> dict[str, str]:
    await request.services.commands.stop(_find(request, run_id).stream)
    return {"run_id": run_id, "status": "cancelling"}


@delete(_of_either(), before_request=WRITE)
async def erase_workflow(request: Call, run_id: FromPath[str]) -> None:
    await request.services.eraser.delete(_find(request, run_id).tenant, run_id)


@get(_of_either("/events"), before_request=needs("runs:read", token_in_query=True))
async def stream_workflow(request: Call, run_id: FromPath[str]) -> ASGIApp:
    row, log = _find(request, run_id), request.services.world.log
    # Ids count from 1, so the last one seen is the seq of the next.
    seen, head = seq_of(":" + request.header(b"last-event-id")) or 0, log.read.head(row.stream)
    tail = None if seen == head and row.status != "running" else log.tail(row.stream, seen if seen <= head else 0)

    def is_last(record: Record) -> bool:
        return isinstance(record.event, wf.Ended) and record.seq + 1 >= log.read.head(row.stream)

    return event_stream(request, tail, workflow_frames, is_last=is_last, still_there=lambda: _find(request, run_id))


ROUTER = Router(
    "/v1",
    route_handlers=[
        *(list_scripts, list_definitions, list_networks, list_recipes),
        *(get_script, get_definition, get_network, get_recipe, get_recipe_schema),
        *(start_script, start_definition, start_network, list_script_runs, list_step_runs),
        *(get_script_run, get_step_run, try_again, pass_checkpoint, cancel_workflow, erase_workflow, stream_workflow),
    ],
)
