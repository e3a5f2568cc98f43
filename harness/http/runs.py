"""/v1/runs: starting runs and reading them."""

from litestar.types import ASGIApp

from harness.events.run import RunEnded
from harness.http.call import Call, PageQuery, WaitQuery
from harness.http.frames import run_frames, seq_of
from harness.http.routes import ONCE, READ, RESUMABLE, SSE, STARTING, WRITE, Routes
from harness.http.sse import event_stream
from harness.shapes.requests import ContinueRequest, RunRequest
from harness.shapes.runs import Accepted, RunInfo, RunPage, RunSummary, Status

route = Routes()


class RunQuery(PageQuery, frozen=True):
    conversation_id: str = ""
    status: Status | None = None


@route("POST /v1/runs", WRITE, status=202, headers=ONCE, errors=f"{STARTING} conversation_busy")
async def start_run(request: Call, body: RunRequest) -> Accepted:
    """Start a run."""
    return Accepted(await request.services.starter.start(request.caller, body, request.idempotency_key), "queued")


@route("POST /v1/runs/{run_id}/continue", WRITE, status=202, headers=ONCE, errors=f"{STARTING} run_not_completed")
async def continue_run(request: Call, run_id: str, body: ContinueRequest) -> Accepted:
    """Start the next run of a completed run's conversation, with its settings."""
    run = await request.services.starter.continue_from(request.caller, run_id, body, request.idempotency_key)
    return Accepted(run.name, "queued", run.conversation)


@route("GET /v1/runs", READ)
async def list_runs(request: Call, query: RunQuery) -> RunPage:
    """List runs, the newest first."""
    runs, next_cursor = request.services.runs.page(
        request.caller,
        tenant_id=query.tenant_id,
        conversation_id=query.conversation_id,
        status=query.status or "",
        cursor=query.cursor,
        limit=query.limit,
    )
    return RunPage(runs, next_cursor)


@route("GET /v1/runs/{run_id}", READ)
async def get_run(request: Call, run_id: str) -> RunInfo:
    """Get a run."""
    return request.services.runs.describe(request.caller, run_id)


@route("GET /v1/runs/{run_id}/wait", READ, timed=False)
async def wait_for_run(request: Call, run_id: str, query: WaitQuery) -> RunInfo:
    """Get a run once it has ended, or after so many seconds."""
    await request.wait_for(request.services.runs.outcome(request.caller, run_id), query.seconds)
    return await get_run(request, run_id)


@route("GET /v1/runs/{run_id}/summary", READ, errors="run_not_finished")
async def get_summary(request: Call, run_id: str) -> RunSummary:
    """Get an ended run's steps, tokens, cost and tool calls."""
    return request.services.runs.summary(request.caller, run_id)


@route("GET /v1/runs/{run_id}/events", READ, media_type=SSE, headers=RESUMABLE)
async def stream_events(request: Call, run_id: str) -> ASGIApp:
    """Follow a run's events to its end."""
    runs, caller = request.services.runs, request.caller
    return event_stream(
        request,
        runs.follow(caller, run_id, seq_of(request.header(b"last-event-id"))),
        run_frames,
        is_last=lambda record: isinstance(record.event, RunEnded),
        still_there=lambda: runs.find(caller, run_id),
    )
