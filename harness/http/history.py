"""The log itself: a run's recording, replays and forks of it, and the stream of everything."""

from typing import Annotated, Any, Literal

import msgspec
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from harness.agent.replay.report import ReplayReport
from harness.errors import invalid
from harness.events.conversation import ERASURE
from harness.http.call import Call
from harness.http.frames import log_frames
from harness.http.routes import NDJSON, READ, RESUMABLE, SSE, WRITE, Answer, Routes
from harness.http.sse import event_stream
from harness.projections.feeds import follow_tenant, types_like
from harness.shapes.requests import ReplayRequest
from harness.shapes.runs import Fork

route = Routes()


MAX_REPLAY_BYTES = 4 << 20
KINDS_FOR_READERS = (
    "run",
    "inbox",
    "conversation",
    "spend",
    "workflow",
    "workflow_inbox",
    "catalog",
    ERASURE,
    "cron",
    "worker",
    "heartbeat",
    "callback",
)


class EventQuery(Struct, frozen=True):
    tenant_id: str = ""
    after: Annotated[int, Meta(ge=0, le=1 << 62)] | Literal["now"] = 0
    types: Annotated[str, Meta(max_length=4000)] = ""


@route("GET /v1/runs/{run_id}/rollout", READ, media_type=NDJSON)
async def get_rollout(request: Call, run_id: str) -> Answer:
    """Get a run's recording."""
    return Answer(await request.services.replays.export(request.caller, run_id), NDJSON)


@route(
    "POST /v1/runs/replay",
    WRITE,
    max_body_bytes=MAX_REPLAY_BYTES,
    errors="rollout_not_found replay_error run_not_finished spend_cap_reached",
    described={200: ReplayReport, 202: Fork},
)
async def replay_run(request: Call, body: ReplayRequest) -> Answer | dict[str, Any]:
    """Check a recording, or fork a live run from it."""
    replays = request.services.replays
    if body.mode == "fork":
        return Answer(msgspec.json.encode(await replays.fork(request.caller, body)), status=202)
    return await replays.simulate(request.caller, body)


@route("GET /v1/events", READ, media_type=SSE, headers=RESUMABLE, described={"query": EventQuery})
async def stream_log(request: Call) -> ASGIApp:
    """Follow all of a tenant's events."""
    resumed = request.header(b"last-event-id").strip()
    query, log = request.parse_query(EventQuery, **({"after": resumed} if resumed else {})), request.services.world.log
    after = log.position if query.after == "now" else query.after
    if after > log.position:
        raise invalid(f"the log has not reached position {after}")
    types = set()
    for pattern in filter(None, map(str.strip, query.types.split(","))):
        if not (matching := types_like(pattern)):
            raise invalid(f'types: no event is named like "{pattern}"')
        types.update(matching)
    kinds = () if request.caller.has("admin") else KINDS_FOR_READERS
    return event_stream(
        request, follow_tenant(log, request.caller.acting_for(query.tenant_id), after, types, kinds), log_frames
    )
